package interop;

import static interop.Check.PROMPTLY;
import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.body;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.LongUnaryOperator;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** Delivery at a chosen time. The properties are set by name, as version 4 has no setters. */
final class TimerScenarios {
    private static final long DELAY_MS = 3_000;

    @Scenario
    static void delayInSeconds(Fixture f) throws Exception {
        arrivesOnTime(f, "TIMER_DELAY_SEC", dueMs -> DELAY_MS / 1_000);
    }

    @Scenario
    static void delayInMilliseconds(Fixture f) throws Exception {
        arrivesOnTime(f, "TIMER_DELAY_MS", dueMs -> DELAY_MS);
    }

    @Scenario
    static void deliveryTime(Fixture f) throws Exception {
        arrivesOnTime(f, "TIMER_DELIVER_MS", dueMs -> dueMs);
    }

    private static void arrivesOnTime(Fixture f, String property, LongUnaryOperator value)
            throws Exception {
        f.createTopic(2);
        f.sendTo(0, List.of("so that the timed send need not connect"));
        long dueMs = System.currentTimeMillis() + DELAY_MS;
        Message message = timed(f, "timed", property, value.applyAsLong(dueMs));
        message.setTags("tag");
        message.putUserProperty("order", "42");
        SendResult sent = f.producer().send(message, f.queue(1));

        MessageExt stored = f.read(1, 1).get(0);
        long lateMs = stored.getStoreTimestamp() - dueMs;
        that(lateMs >= 0 && lateMs < PROMPTLY.toMillis(), "it is on time: " + lateMs + " ms late");
        equal(List.of("timed", "tag", "42", sent.getMsgId()),
                List.of(body(stored), stored.getTags(), stored.getUserProperty("order"),
                        stored.getMsgId()),
                "body, tag, property and unique id");
    }

    /** The times fall in every part of a second, and are sent latest first. */
    @Scenario
    static void neverEarly(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = f.consume();
        f.send(List.of("0"));
        inbox.awaitAll(List.of("0"));
        List<String> times = new ArrayList<>(List.of("0"));
        long firstMs = System.currentTimeMillis() + DELAY_MS;
        for (long dueMs = firstMs + 2_000; dueMs >= firstMs; dueMs -= 70) {
            times.add(Long.toString(dueMs));
            f.producer().send(timed(f, Long.toString(dueMs), "TIMER_DELIVER_MS", dueMs));
        }
        inbox.awaitExactly(times);
        for (Inbox.Delivery delivery : inbox.deliveries()) {
            long earlyMs = Long.parseLong(body(delivery.message())) - delivery.arrivedMs();
            that(earlyMs <= 0, "none is early: one is by " + earlyMs + " ms");
        }
    }

    @Scenario
    static void pastTimeDeliversNow(Fixture f) throws Exception {
        f.createTopic(1);
        long pastMs = System.currentTimeMillis() - 60_000;
        f.producer().send(timed(f, "overdue", "TIMER_DELIVER_MS", pastMs));
        f.send(List.of("plain"));
        equal(List.of("overdue", "plain"), bodies(f.read(0, 2)), "stored");
    }

    @Scenario
    static void limit(Fixture f) throws Exception {
        f.createTopic(1);
        f.producer().send(timed(f, "within", "TIMER_DELAY_SEC", Duration.ofDays(39).toSeconds()));
        refused(13, "a delay of 41 days", () -> f.producer()
                .send(timed(f, "beyond", "TIMER_DELAY_SEC", Duration.ofDays(41).toSeconds())));
        f.send(List.of("plain"));
        equal(List.of("plain"), bodies(f.read(0, 1)), "stored");
    }

    @Scenario
    static void notANumber(Fixture f) throws Exception {
        f.createTopic(1);
        Message message = f.message("vague");
        MessageAccessor.putProperty(message, "TIMER_DELAY_MS", "soon");
        refused(13, "a delay that is not a number", () -> f.producer().send(message));
    }

    private static Message timed(Fixture f, String body, String property, long value) {
        Message message = f.message(body);
        MessageAccessor.putProperty(message, property, Long.toString(value));
        return message;
    }
}
