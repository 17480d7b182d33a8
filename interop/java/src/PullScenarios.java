package interop;

import static interop.Check.await;
import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.numbered;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.Message;

/** The pull and lite pull consumers. */
final class PullScenarios {
    @Scenario
    static void outcomes(Fixture f) throws Exception {
        f.createTopic(2);
        f.sendTo(0, numbered("m", 10));
        Reader reader = f.reader();
        reader.awaitLength(f.queue(0), 10);

        PullResult some = reader.pull(f.queue(0), "*", 3, 4);
        equal(numbered("m", 10).subList(3, 7), bodies(some.getMsgFoundList()), "four from 3");
        expect(PullStatus.FOUND, 7, 10, some);
        expect(PullStatus.NO_NEW_MSG, 10, 10, reader.pull(f.queue(0), "*", 10, 4));
        expect(PullStatus.OFFSET_ILLEGAL, 10, 10, reader.pull(f.queue(0), "*", 99, 4));
        expect(PullStatus.NO_MATCHED_MSG, 10, 10, reader.pull(f.queue(0), "absent", 0, 32));
        expect(PullStatus.NO_NEW_MSG, 0, 0, reader.pull(f.queue(1), "*", 0, 4));
        expect(PullStatus.OFFSET_ILLEGAL, 0, 0, reader.pull(f.queue(1), "*", 5, 4));
    }

    private static void expect(PullStatus status, long next, long max, PullResult result) {
        equal(List.of(status, next, 0L, max),
                List.of(result.getPullStatus(), result.getNextBeginOffset(), result.getMinOffset(),
                        result.getMaxOffset()),
                "status and next, minimum and maximum offsets");
    }

    @Scenario
    static void atMostThirtyTwo(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(numbered("m", 40));
        f.reader().awaitLength(f.queue(0), 40);
        expect(PullStatus.FOUND, 32, 40, f.reader().pull(f.queue(0), "*", 0, 50));
    }

    @Scenario
    static void tagFilter(Fixture f) throws Exception {
        f.createTopic(1);
        for (String tag : List.of("a", "b", "b", "c", "a")) {
            f.producer().send(new Message(f.topic, tag, tag.getBytes(UTF_8)));
        }
        f.reader().awaitLength(f.queue(0), 5);
        // The client filters too, but only a broker that filters can fill a pull of two.
        PullResult result = f.reader().pull(f.queue(0), "a || c", 0, 2);
        equal(List.of("a", "c"), bodies(result.getMsgFoundList()), "matches");
        equal(4L, result.getNextBeginOffset(), "next offset");
    }

    @Scenario
    static void longPollWakes(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(List.of("old"));
        Reader reader = f.reader();
        reader.awaitLength(f.queue(0), 1);
        var pull = new FutureTask<>(() -> reader.pullBlockIfNotFound(f.queue(0), "*", 1, 32));
        new Thread(pull).start();
        Thread.sleep(1_000); // That nothing happens for a while is the claim.
        equal(1L, reader.length(f.queue(0)), "a look-up on the parked pull's connection");
        that(!pull.isDone(), "the pull is parked");

        f.send(List.of("new"));
        PullResult result = pull.get(3, TimeUnit.SECONDS);
        equal(List.of("new"), bodies(result.getMsgFoundList()), "what woke the pull");
    }

    @Scenario
    static void liteSubscribe(Fixture f) throws Exception {
        f.createTopic(4);
        f.send(numbered("m", 40));
        var consumer = f.newLitePullConsumer(lite -> lite.subscribe(f.topic, "*"));
        equal(Set.copyOf(numbered("m", 40)), Set.copyOf(poll(consumer, 40)), "polled");
    }

    @Scenario
    static void liteAssignAndSeek(Fixture f) throws Exception {
        f.createTopic(2);
        f.sendTo(0, numbered("other", 5));
        f.sendTo(1, numbered("m", 20));
        var consumer = f.newLitePullConsumer(lite -> {
            lite.setAutoCommit(false);
            lite.assign(List.of(f.queue(1)));
        });
        equal(numbered("m", 20), poll(consumer, 20), "the assigned queue");
        consumer.seek(f.queue(1), 15);
        equal(numbered("m", 20).subList(15, 20), poll(consumer, 5), "after the seek");
    }

    @Scenario
    static void liteCommit(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(numbered("old", 10));
        Fixture.Setup<DefaultLitePullConsumer> manual = lite -> {
            lite.setAutoCommit(false);
            lite.assign(List.of(f.queue(0)));
        };
        var first = f.newLitePullConsumer(manual);
        equal(numbered("old", 10), poll(first, 10), "polled");
        first.commit(Set.of(f.queue(0)), true);
        Reader witness = f.newReader(f.group, null);
        awaitEqual(10L, () -> witness.fetchConsumeOffset(f.queue(0), true), "the committed offset");
        first.shutdown();

        f.send(numbered("new", 3));
        equal(numbered("new", 3), poll(f.newLitePullConsumer(manual), 3), "after the commit");
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        List<String> polled = new ArrayList<>();
        await(count + " messages are polled", () -> {
            polled.addAll(bodies(consumer.poll(200)));
            return polled.size() >= count;
        });
        return polled;
    }
}
