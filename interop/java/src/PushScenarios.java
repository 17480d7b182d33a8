package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Messages.numbered;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.Message;

/** The push consumer in each of its modes. */
final class PushScenarios {
    @Scenario
    static void concurrent(Fixture f) throws Exception {
        f.createTopic(4);
        List<String> sent = numbered("m", 200);
        f.send(sent.subList(0, 100));
        Inbox inbox = f.consume();
        f.send(sent.subList(100, 200));
        inbox.awaitExactly(sent);
        f.awaitCommitted(200);
    }

    @Scenario
    static void ordered(Fixture f) throws Exception {
        f.createTopic(3);
        for (int id = 0; id < 3; id++) {
            f.sendTo(id, numbered("q" + id, 50));
        }
        Inbox inbox = new Inbox();
        f.newPushConsumer(consumer -> consumer.registerMessageListener(
                (MessageListenerOrderly) (messages, context) -> {
                    inbox.add(messages);
                    return ConsumeOrderlyStatus.SUCCESS;
                }));
        awaitEqual(150, () -> inbox.bodies().size(), "deliveries");
        for (String queue : List.of("q0", "q1", "q2")) {
            var arrived = inbox.bodies().stream().filter(body -> body.startsWith(queue)).toList();
            equal(numbered(queue, 50), arrived, "the order of " + queue);
        }
        f.awaitCommitted(150);
    }

    @Scenario
    static void broadcast(Fixture f) throws Exception {
        f.createTopic(4);
        Inbox first = f.consume(Compat::broadcast);
        Inbox second = f.consume(Compat::broadcast);
        f.send(numbered("m", 40));
        first.awaitExactly(numbered("m", 40));
        second.awaitExactly(numbered("m", 40));
    }

    @Scenario
    static void tagFilter(Fixture f) throws Exception {
        f.createTopic(1);
        // "Aa" and "BB" have the same Java hash code.
        for (String tag : List.of("Aa", "BB", "", "red", "blue", "Aa", "green")) {
            f.producer().send(new Message(f.topic, tag, ("tag " + tag).getBytes(UTF_8)));
        }
        Inbox inbox = f.consume(consumer -> consumer.subscribe(f.topic, "Aa || blue"));
        f.awaitCommitted(7);
        inbox.awaitExactly(List.of("tag Aa", "tag Aa", "tag blue"));
    }

    @Scenario
    @SuppressWarnings("deprecation") // Version 5 deprecates the namespace that is a prefix.
    static void namespaces(Fixture f) throws Exception {
        Map<String, Inbox> inboxes = new HashMap<>();
        for (String namespace : List.of("east", "west")) {
            f.putTopic(namespace + "%" + f.topic, 1, 1, Fixture.READ | Fixture.WRITE);
            f.newProducer(null, producer -> producer.setNamespace(namespace))
                    .send(f.message(namespace));
            inboxes.put(namespace, f.consume(consumer -> {
                consumer.unsubscribe(f.topic);
                consumer.setNamespace(namespace);
                consumer.subscribe(f.topic, "*");
            }));
        }
        for (var entry : inboxes.entrySet()) {
            entry.getValue().awaitExactly(List.of(entry.getKey()));
            equal(f.topic, entry.getValue().messages().get(0).getTopic(), "topic");
        }
    }
}
