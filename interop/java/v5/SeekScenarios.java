package interop;

import static interop.Check.PATIENCE;
import static interop.Check.awaitEqual;
import static interop.Check.codeOf;
import static interop.Check.equal;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.numbered;

import java.util.List;
import org.apache.rocketmq.common.message.MessageExt;

/** The resets that need version 5: to an offset in one queue, and of a group that uses POP. */
final class SeekScenarios {
    @Scenario
    static void oneQueueWhileOnline(Fixture f) throws Exception {
        fillTwoQueues(f);
        Inbox inbox = f.consume();
        f.awaitCommitted(6);
        f.admin().resetOffsetByQueueId(Fixture.BROKER, f.group, f.topic, 1, 1);
        awaitEqual(List.of("a-0", "a-1", "a-2", "b-0", "b-1", "b-1", "b-2", "b-2"),
                () -> inbox.bodies().stream().sorted().toList(), "received");
    }

    @Scenario
    static void oneQueueWhileOffline(Fixture f) throws Exception {
        fillTwoQueues(f);
        ResetScenarios.commitAndLeave(f, 3);
        f.admin().resetOffsetByQueueId(Fixture.BROKER, f.group, f.topic, 1, 1);
        f.consume().awaitExactly(List.of("b-1", "b-2"));
    }

    @Scenario
    static void beyondTheQueue(Fixture f) throws Exception {
        fillTwoQueues(f);
        ResetScenarios.commitAndLeave(f, 2);
        var api = Fixture.instanceOf(f.producer()).getMQClientAPIImpl();
        that(codeOf(() -> api.invokeBrokerToResetOffset(
                Fixture.BROKER, f.topic, f.group, 0, 1, 99L, PATIENCE.toMillis())) != 0,
                "a reset to offset 99 is refused");
        f.consume().awaitExactly(List.of("a-2", "b-2"));
    }

    @Scenario
    static void popBackInTime(Fixture f) throws Exception {
        long betweenMs = ResetScenarios.sendOldThenNew(f);
        Popper popper = new Popper(f);
        popper.ackAll(popper.receive(10, Popper.LONG_MS));
        f.admin().resetOffsetByTimestamp(f.topic, f.group, betweenMs, true);
        equal(ResetScenarios.NEW,
                bodies(popper.receive(4, Popper.LONG_MS)).stream().sorted().toList(), "received");
    }

    @Scenario
    static void popSkipsTheBacklog(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(numbered("m", 10));
        Popper popper = new Popper(f);
        List<MessageExt> held = popper.receive(2, Popper.LONG_MS, request -> request.setMaxMsgNums(2));
        f.reader().awaitLength(f.queue(0), 10);
        f.admin().resetOffsetByQueueId(Fixture.BROKER, f.group, f.topic, 0, 8);
        popper.ack(held.get(0)); // Whatever the answer, it must not undo the reset.
        equal(List.of("m-8", "m-9"), bodies(popper.receive(2, Popper.LONG_MS)), "received");
    }

    private static void fillTwoQueues(Fixture f) throws Exception {
        f.createTopic(2);
        f.sendTo(0, numbered("a", 3));
        f.sendTo(1, numbered("b", 3));
        f.reader().awaitLength(f.queue(1), 3);
    }
}
