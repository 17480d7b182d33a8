package interop;

import static interop.Check.awaitEqual;
import static interop.Messages.body;

import java.util.Set;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.trace.TraceDataEncoder;

/** The traces that clients write to the default trace topic. */
final class TraceScenarios {
    /** Finds them by key, as {@code mqadmin queryMsgTraceById} does. */
    @Scenario
    static void sendAndConsume(Fixture f) throws Exception {
        f.createTopic(1);
        SendResult sent = f.startProducer(new DefaultMQProducer(f.producerGroup, true, null), p -> {})
                .send(f.message("traced"));
        f.startPushConsumer(new DefaultMQPushConsumer(f.group, true, null),
                consumer -> consumer.registerMessageListener(new Inbox().listener()));

        Callable<Set<String>> steps = () -> f.admin()
                .queryMessage("RMQ_SYS_TRACE_TOPIC", sent.getMsgId(), 32, 0, Long.MAX_VALUE)
                .getMessageList().stream()
                .flatMap(found -> TraceDataEncoder.decoderFromTraceDataString(body(found)).stream())
                .filter(step -> step.getTraceBeans().get(0).getMsgId().equals(sent.getMsgId()))
                .map(step -> step.getTraceType().name())
                .collect(Collectors.toSet());
        awaitEqual(Set.of("Pub", "SubBefore", "SubAfter"), steps, "the message's trace");
    }
}
