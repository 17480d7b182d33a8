package interop;

import static interop.Check.equal;
import static interop.Check.that;
import static interop.Sdk.bodies;
import static interop.Sdk.take;

import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Timers and transactions, and the topic's declared type. */
final class KindScenarios {
    @Scenario
    static void timerAndRecall(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "DELAY");
        Producer producer = sdk.producer();
        var consumer = sdk.simple();
        // A whole second, which is the Java broker's precision.
        long due = (System.currentTimeMillis() / 1000 + 8) * 1000;
        var receipt = producer.send(sdk.message("recalled").setDeliveryTimestamp(due - 1000).build());
        var recalled = producer.recallMessage(f.topic, receipt.getRecallHandle());
        equal(receipt.getMessageId(), recalled.getMessageId(), "the recalled id");
        producer.send(sdk.message("kept").setDeliveryTimestamp(due).build());

        MessageView view = take(consumer, 1).get(0);
        that(System.currentTimeMillis() >= due - 1000, "it is not early");
        equal("kept", Sdk.body(view), "the body");
        equal(Optional.of(due), view.getDeliveryTimestamp(), "the time of delivery");
        long tooFar = due + 41 * 86_400_000L;
        Sdk.refused(40012, () -> producer.send(sdk.message("far").setDeliveryTimestamp(tooFar).build()));
    }

    @Scenario
    static void transactions(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "TRANSACTION");
        Producer producer = sdk.own(sdk.producerBuilder()
                .setTransactionChecker(view -> switch (Sdk.body(view)) {
                    case "checked in" -> TransactionResolution.COMMIT;
                    case "checked out" -> TransactionResolution.ROLLBACK;
                    default -> TransactionResolution.UNKNOWN;
                })
                .build());
        for (String body : List.of("rolled back", "checked out", "committed", "checked in")) {
            Transaction transaction = producer.beginTransaction();
            producer.send(sdk.message(body).build(), transaction);
            if (body.equals("committed")) {
                transaction.commit();
            } else if (body.equals("rolled back")) {
                transaction.rollback();
            }
        }
        var consumer = sdk.simple();
        equal(List.of("checked in", "committed"), Sdk.sorted(bodies(take(consumer, 2))), "received");
        equal(List.of(), consumer.receive(1, Sdk.MINUTE), "the rest");
    }

    @Scenario
    static void declaredType(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "FIFO");
        try {
            sdk.send(List.of("plain"));
        } catch (IllegalArgumentException e) {
            that(e.getMessage().contains("[FIFO]"), "the route says FIFO: " + e);
            return;
        }
        throw new AssertionError("a FIFO topic took a plain message");
    }
}
