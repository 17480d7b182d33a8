package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Messages.numbered;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/** Moving a group that pulls to a point in time. */
final class ResetScenarios {
    static final List<String> OLD = numbered("old", 6);
    static final List<String> NEW = numbered("new", 4);

    @Scenario
    static void backWhileOnline(Fixture f) throws Exception {
        long betweenMs = sendOldThenNew(f);
        Inbox inbox = f.consume();
        f.awaitCommitted(10);

        equal(Map.of(f.queue(0), 3L, f.queue(1), 3L),
                f.admin().resetOffsetByTimestamp(f.topic, f.group, betweenMs, true), "new offsets");
        List<String> expected = Stream.of(OLD, NEW, NEW).flatMap(List::stream).sorted().toList();
        awaitEqual(expected, () -> inbox.bodies().stream().sorted().toList(), "received");
    }

    @Scenario
    static void backWhileOffline(Fixture f) throws Exception {
        long betweenMs = sendOldThenNew(f);
        commitAndLeave(f, 5);
        f.admin().resetOffsetNew(f.group, f.topic, betweenMs);
        f.consume().awaitExactly(NEW);
    }

    @Scenario
    static void skipTheBacklog(Fixture f) throws Exception {
        sendOldThenNew(f);
        commitAndLeave(f, 1);
        f.admin().resetOffsetNew(f.group, f.topic, -1); // What `mqadmin` sends for "now".
        f.send(numbered("newest", 2));
        f.consume().awaitExactly(numbered("newest", 2));
    }

    /** Fills two queues, and returns a time between the old messages and the new. */
    static long sendOldThenNew(Fixture f) throws Exception {
        f.createTopic(2);
        f.send(OLD);
        Thread.sleep(20); // Store times are in milliseconds.
        long betweenMs = System.currentTimeMillis();
        Thread.sleep(20);
        f.send(NEW);
        f.reader().awaitLength(f.queue(0), 5);
        f.reader().awaitLength(f.queue(1), 5);
        return betweenMs;
    }

    static void commitAndLeave(Fixture f, long offset) throws Exception {
        Reader member = f.newReader(f.group, null);
        for (int queueId = 0; queueId < 2; queueId++) {
            member.pull(f.queue(queueId), "*", 0, 1); // This makes the group.
            member.commit(f.queue(queueId), offset);
        }
        member.shutdown();
    }
}
