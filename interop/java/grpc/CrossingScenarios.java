package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Messages.numbered;
import static interop.Sdk.take;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.common.message.MessageExt;

/** The two protocols on one broker: their messages, and the operator's tools. */
final class CrossingScenarios {
    @Scenario
    static void toRemoting(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "FIFO");
        var message = sdk.message("订单").setTag("paid").setKeys("k1", "k2").addProperty("名", "值");
        var receipt = sdk.producer().send(message.setMessageGroup("order-42").build());
        // Both brokers give this message group that queue.
        MessageExt read = f.read(3, 1).get(0);
        equal("订单", Messages.body(read), "the body");
        equal(receipt.getMessageId().toString(), read.getMsgId(), "the id");
        equal(List.of("paid", "k1 k2", "值"),
                List.of(read.getTags(), read.getKeys(), read.getUserProperty("名")), "the fields");
    }

    @Scenario
    static void fromRemoting(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "NORMAL");
        var message = f.message("订单");
        message.setTags("paid");
        message.setKeys(List.of("k1", "k2"));
        message.putUserProperty("名", "值");
        String id = f.producer().send(message).getMsgId();
        MessageView view = take(sdk.simple(), 1).get(0);
        equal("订单", Sdk.body(view), "the body");
        equal(id, view.getMessageId().toString(), "the id");
        equal(Optional.of("paid"), view.getTag(), "the tag");
        equal(List.of("k1", "k2"), List.copyOf(view.getKeys()), "the keys");
        equal(Map.of("名", "值"), view.getProperties(), "the properties");
    }

    @Scenario
    static void connectionsLagAndReset(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "NORMAL");
        long start = System.currentTimeMillis() - 1000;
        sdk.send(numbered("m", 10));
        var consumer = sdk.simple();
        awaitEqual(1, () -> f.admin().examineProducerConnectionInfo(f.topic, f.topic)
                .getConnectionSet().size(), "the producers");
        awaitEqual(Set.of(f.topic), () -> f.admin().examineConsumerConnectionInfo(f.group, Fixture.BROKER)
                .getSubscriptionTable().keySet(), "the subscriptions");
        take(consumer, 10);
        f.awaitCommitted(10);

        sdk.send(numbered("late", 5));
        awaitEqual(5L, () -> f.admin().examineConsumeStats(f.group, f.topic).computeTotalDiff(), "lag");
        f.admin().resetOffsetByTimestamp(f.topic, f.group, start, true);
        take(consumer, 15);
    }
}
