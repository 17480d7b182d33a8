package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Check.that;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** The classic pull consumer: deprecated, still widely used, and the plainest view of a queue. */
@SuppressWarnings("deprecation")
final class Reader extends DefaultMQPullConsumer {
    Reader(String group, RPCHook hook) {
        super(group, hook);
    }

    /** Waits until the queue holds exactly {@code count} messages, and returns them. */
    List<MessageExt> readAll(MessageQueue queue, int count) throws Exception {
        awaitLength(queue, count);
        List<MessageExt> messages = readAtLeast(queue, count);
        equal(count, messages.size(), "the number of messages pulled");
        return messages;
    }

    /** What a queue holds now, for one that may grow while it is read. */
    List<MessageExt> readSoFar(MessageQueue queue) throws Exception {
        return readAtLeast(queue, length(queue));
    }

    private List<MessageExt> readAtLeast(MessageQueue queue, long count) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        while (messages.size() < count) {
            PullResult result = pull(queue, "*", messages.size(), 32);
            equal(PullStatus.FOUND, result.getPullStatus(), "pull at " + messages.size());
            that(!result.getMsgFoundList().isEmpty(), "the client can decode what it pulled");
            messages.addAll(result.getMsgFoundList());
        }
        equal(LongStream.range(0, messages.size()).boxed().toList(),
                messages.stream().map(MessageExt::getQueueOffset).toList(), "queue offsets");
        return messages;
    }

    long length(MessageQueue queue) throws MQClientException {
        return maxOffset(queue);
    }

    /** Commits at once, and waits for the broker's answer. */
    void commit(MessageQueue queue, long offset) throws Exception {
        getDefaultMQPullConsumerImpl().updateConsumeOffsetToBroker(queue, offset, false);
    }

    /** The Java broker indexes a message a moment after it acknowledges it. */
    void awaitLength(MessageQueue queue, long count) throws Exception {
        awaitEqual(count, () -> length(queue), "the length of " + queue);
    }
}
