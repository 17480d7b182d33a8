package interop;

import static interop.Check.equal;
import static interop.Check.that;
import static interop.Sdk.bodies;
import static interop.Sdk.take;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.message.MessageView;

/** The simple consumer, which receives and acknowledges by itself. */
final class SimpleScenarios {
    @Scenario
    static void fieldsIntact(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "NORMAL");
        var message = sdk.message("订单 42").setTag("paid").setKeys("k1", "k2").addProperty("名", "值");
        var receipt = sdk.producer().send(message.build());
        MessageView view = take(sdk.simple(), 1).get(0);
        equal("订单 42", Sdk.body(view), "the body");
        equal(receipt.getMessageId(), view.getMessageId(), "the id");
        equal(Optional.of("paid"), view.getTag(), "the tag");
        equal(List.of("k1", "k2"), List.copyOf(view.getKeys()), "the keys");
        equal(Map.of("名", "值"), view.getProperties(), "the properties");
        equal(1, view.getDeliveryAttempt(), "the attempt");
    }

    @Scenario
    static void largestBodyWithoutTls(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "NORMAL");
        sdk.configuration = ClientConfiguration.newBuilder()
                .setEndpoints(Sdk.ENDPOINT)
                .setRequestTimeout(Duration.ofSeconds(20))
                .enableSsl(false)
                .build();
        String body = "x".repeat(4 << 20);
        sdk.send(List.of(body));
        that(bodies(take(sdk.simple(), 1)).equals(List.of(body)), "the body is intact");
    }

    @Scenario
    static void filters(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "NORMAL");
        for (int i = 0; i < 6; i++) {
            var message = sdk.message("m" + i).setTag("t" + i).addProperty("amount", "" + i);
            sdk.producer().send(message.build());
        }
        var tags = sdk.simple(f.group, f.topic, new FilterExpression("t1 || t4"));
        equal(List.of("m1", "m4"), Sdk.sorted(bodies(take(tags, 2))), "by tags");
        var sql = new FilterExpression("amount > 3", FilterExpressionType.SQL92);
        sdk.putGroup(f.group + "_sql", false, 16);
        var chosen = take(sdk.simple(f.group + "_sql", f.topic, sql), 2);
        equal(List.of("m4", "m5"), Sdk.sorted(bodies(chosen)), "by SQL92");
    }

    @Scenario
    static void waitsAndIsWoken(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "NORMAL");
        var consumer = sdk.simple();
        var producer = sdk.producer();
        long start = System.nanoTime();
        equal(List.of(), consumer.receive(1, Sdk.MINUTE), "an empty topic");
        that(System.nanoTime() - start > 4_500_000_000L, "it waited for about 5 s");
        var parked = consumer.receiveAsync(1, Sdk.MINUTE);
        producer.send(sdk.message("wake").build());
        equal(List.of("wake"), bodies(parked.get()), "the parked receive");
    }

    @Scenario
    static void changeInvisibility(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "NORMAL");
        sdk.send(List.of("again"));
        var consumer = sdk.simple();
        consumer.changeInvisibleDuration(Sdk.hold(consumer, Duration.ofHours(1)), Duration.ofSeconds(1));
        MessageView second = Sdk.hold(consumer, Duration.ofSeconds(10));
        equal(2, second.getDeliveryAttempt(), "the attempt");
        consumer.changeInvisibleDuration(second, Sdk.MINUTE);
        consumer.ack(second);
    }

    @Scenario
    static void expiredHandle(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "NORMAL");
        sdk.send(List.of("slow"));
        var consumer = sdk.simple();
        Sdk.refused(40011, () -> consumer.receive(1, Duration.ofSeconds(9)));
        MessageView first = Sdk.hold(consumer, Duration.ofSeconds(10));
        equal(2, Sdk.hold(consumer, Sdk.MINUTE).getDeliveryAttempt(), "the attempt");
        Sdk.refused(40013, () -> consumer.ack(first));
    }
}
