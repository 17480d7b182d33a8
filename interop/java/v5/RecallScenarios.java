package interop;

import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Messages.bodies;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** Taking back a timed message before it is due. */
final class RecallScenarios {
    private static final int ILLEGAL_OPERATION = 604;

    @Scenario
    static void beforeItIsDue(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(List.of("plain"));
        long dueMs = System.currentTimeMillis() + 6_000;
        SendResult recalled = sendFor(f, "recalled", dueMs);
        sendFor(f, "same time", dueMs);
        sendFor(f, "later", dueMs + 2_000);
        equal(recalled.getMsgId(), f.producer().recallMessage(f.topic, recalled.getRecallHandle()),
                "the id of what was recalled");

        f.consume().awaitExactly(List.of("plain", "same time", "later"));
    }

    @Scenario
    static void tooLate(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(List.of("plain"));
        SendResult sent = sendFor(f, "delivered", System.currentTimeMillis() + 3_000);
        equal(List.of("plain", "delivered"), bodies(f.read(0, 2)), "stored");
        refused(ILLEGAL_OPERATION, "a recall after delivery",
                () -> f.producer().recallMessage(f.topic, sent.getRecallHandle()));
    }

    @Scenario
    static void handleOfAnotherTopic(Fixture f) throws Exception {
        f.createTopic(1);
        String other = f.topic + "_other";
        f.putTopic(other, 1, 1, Fixture.READ | Fixture.WRITE);
        f.send(List.of("plain"));
        SendResult sent = sendFor(f, "kept", System.currentTimeMillis() + 4_000);
        refused(ILLEGAL_OPERATION, "a recall under another topic",
                () -> f.producer().recallMessage(other, sent.getRecallHandle()));
        equal(List.of("plain", "kept"), bodies(f.read(0, 2)), "stored");
    }

    private static SendResult sendFor(Fixture f, String body, long dueMs) throws Exception {
        Message message = f.message(body);
        message.setDeliverTimeMs(dueMs);
        return f.producer().send(message);
    }
}
