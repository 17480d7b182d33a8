package interop;

import static interop.Check.PATIENCE;
import static interop.Check.PROMPTLY;
import static interop.Check.await;
import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.numbered;
import static interop.Popper.LONG_MS;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/**
 * Consumption by lease: through the push consumer, and request by request.
 *
 * <p>To show that a message does not come back, a scenario waits for one that is due after it.
 */
final class PopScenarios {
    /** Time enough to acknowledge on a busy machine. */
    private static final long SHORT_MS = 10_000;

    private static final long EXTENDED_MS = 15_000;

    @Scenario
    static void pushConsumers(Fixture f) throws Exception {
        f.createTopic(1);
        setMode(f, MessageRequestMode.POP);
        Inbox inbox = new Inbox();
        startConsumer(f, inbox.listener());
        startConsumer(f, inbox.listener());
        f.send(numbered("m", 40));
        inbox.awaitExactly(numbered("m", 40));
        that(inbox.messages().stream().allMatch(m -> Popper.handle(m) != null), "all came by POP");
        f.awaitCommitted(40);
    }

    @Scenario
    static void pushConsumerRetries(Fixture f) throws Exception {
        f.createTopic(1);
        setMode(f, MessageRequestMode.POP);
        SendResult sent = f.producer().send(f.message("flaky"));
        Inbox inbox = new Inbox();
        startConsumer(f, (messages, context) -> {
            inbox.add(messages);
            return messages.get(0).getReconsumeTimes() == 0
                    ? ConsumeConcurrentlyStatus.RECONSUME_LATER
                    : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        awaitEqual(List.of(0, 1), () -> reconsumeTimes(inbox.messages()), "reconsume times");
        equal(f.topic, inbox.messages().get(1).getTopic(), "the topic that the listener sees");
        equal(sent.getMsgId(), inbox.messages().get(1).getMsgId(), "unique id");
    }

    @Scenario
    static void switchFromPullAndBack(Fixture f) throws Exception {
        f.createTopic(2);
        f.send(numbered("pulled", 10));
        Inbox inbox = new Inbox();
        var consumer = startConsumer(f, inbox.listener());
        f.awaitCommitted(10);

        setMode(f, MessageRequestMode.POP);
        await("the consumer has stopped pulling", () -> {
            Fixture.instanceOf(consumer).doRebalance();
            return Fixture.instanceOf(consumer).consumerRunningInfo(f.group).getMqTable().keySet()
                    .stream().noneMatch(queue -> queue.getTopic().equals(f.topic));
        });
        f.send(numbered("popped", 10));
        inbox.awaitAll(numbered("popped", 10));
        f.awaitCommitted(20);

        // A running consumer would leave a POP request parked, and drop what that one takes.
        consumer.shutdown();
        setMode(f, MessageRequestMode.PULL);
        startConsumer(f, inbox.listener());
        f.send(numbered("again", 10));
        inbox.awaitExactly(Stream.of("pulled", "popped", "again")
                .flatMap(prefix -> numbered(prefix, 10).stream())
                .toList());
        for (MessageExt message : inbox.messages()) {
            equal(body(message).startsWith("popped"), Popper.handle(message) != null,
                    "whether " + body(message) + " came by POP");
        }
    }

    @Scenario
    static void longPoll(Fixture f) throws Exception {
        f.createTopic(4);
        Popper popper = new Popper(f);
        long beganMs = System.currentTimeMillis();
        equal(List.of(), popper.pop(LONG_MS, 2_000, plain -> {}).get(), "from an empty topic");
        that(System.currentTimeMillis() - beganMs >= 1_500, "the empty answer was held back");

        var parked = popper.pop(LONG_MS, 30_000, plain -> {});
        Thread.sleep(1_000); // That nothing happens for a while is the claim.
        that(!parked.isDone(), "the request is parked");
        f.sendTo(3, List.of("new"));
        equal(List.of("new"), bodies(parked.get(PROMPTLY.toSeconds(), TimeUnit.SECONDS)), "received");
    }

    @Scenario
    static void filters(Fixture f) throws Exception {
        f.createTopic(1);
        Popper popper = new Popper(f);
        for (var filter : Map.of("TAG", "b || c", "SQL92", "TAGS <> 'a'").entrySet()) {
            for (String tag : List.of("a", "b", "a", "c")) {
                f.producer().send(new Message(f.topic, tag, tag.getBytes(UTF_8)));
            }
            equal(List.of("b", "c"), bodies(popper.receive(2, LONG_MS, request -> {
                request.setExpType(filter.getKey());
                request.setExp(filter.getValue());
            })), filter.getValue());
        }
    }

    @Scenario
    static void ack(Fixture f) throws Exception {
        Popper popper = fill(f, 3);
        List<MessageExt> held = popper.receive(3, SHORT_MS);
        equal(AckStatus.OK, popper.ack(held.get(1)), "the second's acknowledgement");
        equal(AckStatus.OK, popper.ack(held.get(0)), "the first's acknowledgement");
        equal(List.of("m-2"), bodies(popper.receive(1, LONG_MS)), "what comes back");
    }

    @Scenario
    static void batchAck(Fixture f) throws Exception {
        Popper popper = fill(f, 12);
        List<MessageExt> held = new ArrayList<>(popper.receive(12, SHORT_MS));
        held.removeIf(message -> List.of("m-3", "m-11").contains(body(message)));
        popper.ackAll(held);
        equal(List.of("m-11", "m-3"), bodies(popper.receive(2, LONG_MS)).stream().sorted().toList(),
                "what comes back");
    }

    @Scenario
    static void redeliveryCount(Fixture f) throws Exception {
        Popper popper = fill(f, 1);
        long beganMs = System.currentTimeMillis();
        List<MessageExt> attempts = new ArrayList<>();
        for (int attempt = 0; attempt < 3; attempt++) {
            attempts.addAll(popper.receive(1, 2_000));
        }
        that(System.currentTimeMillis() - beganMs >= 4_000, "it was invisible twice for 2 s");
        equal(List.of(0, 1, 2), reconsumeTimes(attempts), "reconsume times");
        equal(1L, attempts.stream().map(MessageExt::getMsgId).distinct().count(), "unique ids");
        equal(AckStatus.OK, popper.ack(attempts.get(2)), "the last one's acknowledgement");
    }

    @Scenario
    static void extendInvisibility(Fixture f) throws Exception {
        Popper popper = fill(f, 3);
        List<MessageExt> held = popper.receive(3, SHORT_MS);
        long extendedMs = System.currentTimeMillis();
        popper.changeInvisibility(held.get(0), EXTENDED_MS);
        popper.changeInvisibility(held.get(1), EXTENDED_MS);
        equal(AckStatus.OK, popper.ack(held.get(0)), "an acknowledgement by the new handle");
        equal(AckStatus.OK, popper.ack(held.get(2)), "an acknowledgement by the first handle");

        equal(List.of("m-1"), bodies(popper.receive(1, LONG_MS)), "what comes back");
        long waitMs = System.currentTimeMillis() - extendedMs;
        that(waitMs >= EXTENDED_MS, "it came back after 15 s: " + waitMs + " ms");
    }

    @Scenario
    static void shortenInvisibility(Fixture f) throws Exception {
        Popper popper = fill(f, 2);
        popper.changeInvisibility(popper.receive(2, LONG_MS).get(1), 1_000);
        equal(List.of("m-1"), bodies(popper.receive(1, LONG_MS)), "what comes back");
    }

    @Scenario
    static void ordered(Fixture f) throws Exception {
        Popper popper = fill(f, 4);
        equal(List.of("m-0", "m-1"), bodies(popper.receive(2, LONG_MS, inOrder("one"))), "at first");
        equal(List.of(), popper.pop(LONG_MS, 0, inOrder("two")).get(), "under another attempt id");

        List<MessageExt> repeated = popper.pop(LONG_MS, 0, inOrder("one")).get();
        equal(List.of("m-0", "m-1"), bodies(repeated), "under the same attempt id");
        equal(AckStatus.OK, popper.ack(repeated.get(0)), "the first's acknowledgement");
        equal(List.of(), popper.pop(LONG_MS, 0, inOrder("three")).get(), "while one is held");
        equal(AckStatus.OK, popper.ack(repeated.get(1)), "the second's acknowledgement");
        equal(List.of("m-2", "m-3"), bodies(popper.receive(2, LONG_MS, inOrder("four"))), "at last");
    }

    @Scenario
    static void orderedRedelivery(Fixture f) throws Exception {
        Popper popper = fill(f, 4);
        equal(List.of(0, 0), reconsumeTimes(popper.receive(2, 2_000, inOrder("one"))), "at first");
        List<MessageExt> again = popper.receive(2, LONG_MS, inOrder("two"));
        equal(List.of("m-0", "m-1"), bodies(again), "after the invisible time");
        equal(List.of(1, 1), reconsumeTimes(again), "reconsume times");
    }

    private static Consumer<PopMessageRequestHeader> inOrder(String attemptId) {
        return request -> {
            request.setOrder(true);
            request.setAttemptId(attemptId);
            request.setMaxMsgNums(2);
        };
    }

    private static Popper fill(Fixture f, int count) throws Exception {
        f.createTopic(1);
        f.send(numbered("m", count));
        f.reader().awaitLength(f.queue(0), count);
        return new Popper(f);
    }

    private static void setMode(Fixture f, MessageRequestMode mode) throws Exception {
        f.admin().setMessageRequestMode(
                Fixture.BROKER, f.topic, f.group, mode, 8, PATIENCE.toMillis());
    }

    private static DefaultMQPushConsumer startConsumer(
            Fixture f, MessageListenerConcurrently listener) throws Exception {
        return f.newPushConsumer(consumer -> {
            consumer.setClientRebalance(false);
            consumer.registerMessageListener(listener);
        });
    }

    private static List<Integer> reconsumeTimes(List<MessageExt> messages) {
        return messages.stream().map(MessageExt::getReconsumeTimes).toList();
    }
}
