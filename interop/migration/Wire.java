package migration;

import static migration.Offline.equal;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.ResponseCode;

/** Single requests to one broker, over a stock client's connection and with its decoder. */
final class Wire {
    private static final long TIMEOUT_MS = 30_000;

    private final RemotingClient client;
    private final String broker;

    Wire(DefaultMQProducer started, String broker) {
        var instance = MQClientManager.getInstance().getOrCreateMQClientInstance(started);
        client = instance.getMQClientAPIImpl().getRemotingClient();
        this.broker = broker;
    }

    static long position(String offsetId) throws Exception {
        return MessageDecoder.decodeMessageId(offsetId).getOffset();
    }

    long end(String topic, int queue) throws Exception {
        var answer = call(RequestCode.GET_MAX_OFFSET, Map.of("topic", topic, "queueId", queue));
        return Long.parseLong(answer.getExtFields().get("offset"));
    }

    long committed(String group, String topic, int queue) throws Exception {
        var answer = call(RequestCode.QUERY_CONSUMER_OFFSET,
                Map.of("consumerGroup", group, "topic", topic, "queueId", queue));
        return Long.parseLong(answer.getExtFields().get("offset"));
    }

    /** Every message of a topic, queue by queue. */
    List<MessageExt> read(String topic, int queues) throws Exception {
        List<MessageExt> all = new ArrayList<>();
        for (int queue = 0; queue < queues; queue++) {
            for (long next = 0, end = end(topic, queue); next < end; ) {
                var page = messages(call(RequestCode.PULL_MESSAGE, Map.of("consumerGroup", "reader",
                        "topic", topic, "queueId", queue, "queueOffset", next, "maxMsgNums", 32,
                        "sysFlag", 4, "commitOffset", 0, "suspendTimeoutMillis", 0,
                        "subscription", "*", "subVersion", 0)));
                all.addAll(page);
                next += page.size();
            }
        }
        return all;
    }

    MessageExt view(String topic, long position) throws Exception {
        var fields = topic == null
                ? Map.of("offset", position)
                : Map.of("offset", position, "topic", topic);
        return messages(call(RequestCode.VIEW_MESSAGE_BY_ID, fields)).get(0);
    }

    /** Starts the checks of a transaction over, by its entry in the topic of undecided ones. */
    void resume(MessageExt entry) throws Exception {
        String id = MessageDecoder.createMessageId(entry.getStoreHost(), entry.getCommitLogOffset());
        call(RequestCode.RESUME_CHECK_HALF_MESSAGE, Map.of("msgId", id));
    }

    /** Leaves a topic with no queue to read. */
    void hide(String topic) throws Exception {
        call(RequestCode.UPDATE_AND_CREATE_TOPIC, Map.of("topic", topic, "defaultTopic", "TBW102",
                "readQueueNums", 0, "writeQueueNums", 1, "perm", 6,
                "topicFilterType", "SINGLE_TAG", "order", false));
    }

    /** Each message gets its handle, which is good for one of {@code jobs} itself. */
    List<MessageExt> pop(int count, long invisibleMs) throws Exception {
        var answer = ask(RequestCode.POP_MESSAGE, Map.of("consumerGroup", "workers", "topic", "jobs",
                "queueId", -1, "maxMsgNums", count, "invisibleTime", invisibleMs, "pollTime", 0,
                "bornTime", System.currentTimeMillis(), "initMode", 0));
        List<MessageExt> taken = messages(answer);
        for (MessageExt message : taken) {
            var fields = answer.getExtFields();
            message.getProperties().put("POP_CK", "%d %s %d %s 0 broker-a 0 %d".formatted(
                    taken.get(0).getQueueOffset(), fields.get("popTime"), invisibleMs,
                    fields.get("reviveQid"), message.getQueueOffset()));
        }
        return taken;
    }

    void acknowledge(MessageExt message) throws Exception {
        answer(RequestCode.ACK_MESSAGE, message, 0);
    }

    void changeInvisibility(MessageExt message, long invisibleMs) throws Exception {
        answer(RequestCode.CHANGE_MESSAGE_INVISIBLETIME, message, invisibleMs);
    }

    private void answer(int code, MessageExt message, long invisibleMs) throws Exception {
        call(code, Map.of("consumerGroup", "workers", "topic", "jobs", "queueId", 0,
                "offset", message.getQueueOffset(), "extraInfo", message.getProperty("POP_CK"),
                "invisibleTime", invisibleMs));
    }

    private static List<MessageExt> messages(RemotingCommand answer) {
        byte[] body = answer.getBody();
        return body == null ? List.of() : MessageDecoder.decodes(ByteBuffer.wrap(body));
    }

    private RemotingCommand call(int code, Map<String, ?> fields) throws Exception {
        RemotingCommand answer = ask(code, fields);
        equal(ResponseCode.SUCCESS, answer.getCode(), code + " " + fields + " " + answer.getRemark());
        return answer;
    }

    private RemotingCommand ask(int code, Map<String, ?> fields) throws Exception {
        var request = RemotingCommand.createRequestCommand(code, null);
        fields.forEach((key, value) -> request.addExtField(key, value.toString()));
        return client.invokeSync(broker, request, TIMEOUT_MS);
    }
}
