package interop;

import static interop.Check.await;
import static interop.Check.equal;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** POP requests for the fixture's topic and group, made one by one with the client's own calls. */
final class Popper {
    /** An invisible time that outlasts any scenario. */
    static final long LONG_MS = 300_000;

    private static final long TIMEOUT_MS = 40_000;

    private final Fixture f;
    private final MQClientAPIImpl api;

    Popper(Fixture f) throws Exception {
        this.f = f;
        api = Fixture.instanceOf(f.newProducer(null, plain -> {})).getMQClientAPIImpl();
    }

    /** One request, for up to 32 messages of any queue unless it is adjusted. */
    CompletableFuture<List<MessageExt>> pop(
            long invisibleMs, long pollMs, Consumer<PopMessageRequestHeader> adjust)
            throws Exception {
        var request = new PopMessageRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(f.topic);
        request.setQueueId(-1);
        request.setMaxMsgNums(32);
        request.setInitMode(ConsumeInitMode.MIN);
        request.setInvisibleTime(invisibleMs);
        request.setPollTime(pollMs);
        request.setBornTime(System.currentTimeMillis());
        adjust.accept(request);
        var answer = new CompletableFuture<List<MessageExt>>();
        api.popMessageAsync(Fixture.BROKER_NAME, Fixture.BROKER, request, TIMEOUT_MS,
                new PopCallback() {
                    @Override
                    public void onSuccess(PopResult result) {
                        boolean found = result.getPopStatus() == PopStatus.FOUND;
                        answer.complete(found ? result.getMsgFoundList() : List.of());
                    }

                    @Override
                    public void onException(Throwable cause) {
                        answer.completeExceptionally(cause);
                    }
                });
        return answer;
    }

    /** Asks until at least {@code count} messages have come. */
    List<MessageExt> receive(int count, long invisibleMs, Consumer<PopMessageRequestHeader> adjust)
            throws Exception {
        List<MessageExt> received = new ArrayList<>();
        await(count + " messages are received", () -> {
            received.addAll(pop(invisibleMs, 1_000, adjust).get());
            return received.size() >= count;
        });
        return received;
    }

    List<MessageExt> receive(int count, long invisibleMs) throws Exception {
        return receive(count, invisibleMs, plain -> {});
    }

    AckStatus ack(MessageExt message) throws Exception {
        String[] handle = ExtraInfoUtil.split(handle(message));
        var request = new AckMessageRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(ExtraInfoUtil.getRealTopic(handle, f.topic, f.group));
        request.setQueueId(ExtraInfoUtil.getQueueId(handle));
        request.setOffset(ExtraInfoUtil.getQueueOffset(handle));
        request.setExtraInfo(handle(message));
        var answer = new Answer();
        api.ackMessageAsync(Fixture.BROKER, TIMEOUT_MS, answer, request);
        return answer.get().getStatus();
    }

    /** Acknowledges the messages in one request. */
    void ackAll(List<MessageExt> messages) throws Exception {
        var answer = new Answer();
        List<String> handles = messages.stream().map(Popper::handle).toList();
        api.batchAckMessageAsync(Fixture.BROKER, TIMEOUT_MS, answer, f.topic, f.group, handles);
        equal(AckStatus.OK, answer.get().getStatus(), "the batch acknowledgement");
    }

    /** Makes the message invisible for so long from now, and gives it its new handle. */
    void changeInvisibility(MessageExt message, long invisibleMs) throws Exception {
        String[] handle = ExtraInfoUtil.split(handle(message));
        var request = new ChangeInvisibleTimeRequestHeader();
        request.setConsumerGroup(f.group);
        request.setTopic(ExtraInfoUtil.getRealTopic(handle, f.topic, f.group));
        request.setQueueId(ExtraInfoUtil.getQueueId(handle));
        request.setOffset(ExtraInfoUtil.getQueueOffset(handle));
        request.setExtraInfo(handle(message));
        request.setInvisibleTime(invisibleMs);
        var answer = new Answer();
        api.changeInvisibleTimeAsync(
                Fixture.BROKER_NAME, Fixture.BROKER, request, TIMEOUT_MS, answer);
        equal(AckStatus.OK, answer.get().getStatus(), "the change of invisibility");
        message.getProperties().put(MessageConst.PROPERTY_POP_CK, answer.get().getExtraInfo());
    }

    /** The message's receipt, or null if it was pulled. */
    static String handle(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    private static final class Answer extends CompletableFuture<AckResult> implements AckCallback {
        @Override
        public void onSuccess(AckResult result) {
            complete(result);
        }

        @Override
        public void onException(Throwable cause) {
            completeExceptionally(cause);
        }
    }
}
