package interop;

import static interop.Check.PATIENCE;
import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.body;
import static interop.Messages.numbered;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Requests, and the replies that the broker carries back to the producer that waits. */
final class ReplyScenarios {
    @Scenario
    static void sync(Fixture f) throws Exception {
        startEcho(f);
        var other = f.newProducer(null, plain -> {});
        equal("re: one", ask(f, f.producer(), "one"), "the first producer's reply");
        equal("re: two", ask(f, other, "two"), "the second producer's reply");
    }

    @Scenario
    static void compressed(Fixture f) throws Exception {
        startEcho(f);
        String large = "large ".repeat(10_000);
        that(ask(f, f.producer(), large).equals("re: " + large), "the reply is intact");
    }

    @Scenario
    static void async(Fixture f) throws Exception {
        startEcho(f);
        f.introduce(f.producer());
        Map<String, String> replies = new ConcurrentHashMap<>();
        for (String question : numbered("q", 10)) {
            f.producer().request(f.message(question), new RequestCallback() {
                @Override
                public void onSuccess(Message reply) {
                    // Version 4.9 also calls this, with null, once the request is sent.
                    if (reply != null) {
                        replies.put(question, body(reply));
                    }
                }

                @Override
                public void onException(Throwable cause) {
                    replies.put(question, cause.toString());
                }
            }, PATIENCE.toMillis());
        }
        awaitEqual(10, replies::size, "replies");
        replies.forEach((question, reply) -> equal("re: " + question, reply, "reply"));
    }

    @Scenario
    static void requesterHasGone(Fixture f) throws Exception {
        f.createTopic(1);
        Message request = f.message("question");
        MessageAccessor.putProperty(request, "REPLY_TO_CLIENT", "nobody");
        MessageAccessor.putProperty(request, "CORRELATION_ID", "1");
        f.producer().send(request);
        Message reply = MessageUtil.createReplyMessage(f.read(0, 1).get(0), new byte[1]);
        refused(1, "a reply to an absent client", () -> f.producer().send(reply));
    }

    private static String ask(Fixture f, DefaultMQProducer producer, String question)
            throws Exception {
        f.introduce(producer);
        return body(producer.request(f.message(question), PATIENCE.toMillis()));
    }

    private static void startEcho(Fixture f) throws Exception {
        f.createTopic(1);
        var replier = f.newProducer(null, plain -> {});
        f.newPushConsumer(consumer -> consumer.registerMessageListener(
                (MessageListenerConcurrently) (messages, context) -> {
                    byte[] answer = ("re: " + body(messages.get(0))).getBytes(UTF_8);
                    try {
                        replier.send(MessageUtil.createReplyMessage(messages.get(0), answer));
                    } catch (Exception e) {
                        e.printStackTrace(); // The requester's wait fails the scenario.
                    }
                    return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
                }));
    }
}
