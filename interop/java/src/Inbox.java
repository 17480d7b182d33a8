package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Messages.bodies;

import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;

/** What a push consumer was handed, in the order of arrival. */
final class Inbox {
    /** The count is copied because an ordered consumer raises it in the message itself. */
    record Delivery(MessageExt message, int reconsumeTimes, long arrivedMs) {}

    private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();

    void add(List<MessageExt> messages) {
        long now = System.currentTimeMillis();
        messages.forEach(m -> deliveries.add(new Delivery(m, m.getReconsumeTimes(), now)));
    }

    /** A listener that accepts everything into this inbox. */
    MessageListenerConcurrently listener() {
        return (messages, context) -> {
            add(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    }

    List<Delivery> deliveries() {
        return List.copyOf(deliveries);
    }

    List<MessageExt> messages() {
        return deliveries.stream().map(Delivery::message).toList();
    }

    List<String> bodies() {
        return Messages.bodies(messages());
    }

    /** Waits until each of the bodies has come at least once. */
    void awaitAll(Collection<String> expected) throws Exception {
        Callable<List<String>> missing = () -> {
            var arrived = new HashSet<>(bodies());
            return expected.stream().filter(body -> !arrived.contains(body)).limit(10).toList();
        };
        awaitEqual(List.of(), missing, "the first missing messages");
    }

    /** Waits for the bodies, in any order, and checks that nothing else came, and none twice. */
    void awaitExactly(Collection<String> expected) throws Exception {
        awaitAll(expected);
        equal(expected.stream().sorted().toList(), bodies().stream().sorted().toList(), "received");
    }
}
