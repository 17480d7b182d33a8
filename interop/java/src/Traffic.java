package interop;

import static interop.Check.await;
import static interop.Messages.body;

import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** A steady stream of numbered sends in the background, through whatever befalls the server. */
final class Traffic implements AutoCloseable {
    private static final long PAUSE_MS = 20;

    private final Map<String, SendResult> receipts = new ConcurrentHashMap<>();
    private final CompletableFuture<Void> ended = new CompletableFuture<>();
    private volatile boolean stopping;

    static Traffic start(Fixture f) throws Exception {
        DefaultMQProducer producer = f.producer();
        Traffic traffic = new Traffic();
        new Thread(() -> traffic.run(f, producer)).start();
        return traffic;
    }

    private void run(Fixture f, DefaultMQProducer producer) {
        try {
            for (int i = 0; !stopping; i++) {
                send(producer, f.message("m-" + i));
                Thread.sleep(PAUSE_MS);
            }
            ended.complete(null);
        } catch (InterruptedException | RuntimeException e) {
            ended.completeExceptionally(e);
        }
    }

    private void send(DefaultMQProducer producer, Message message) throws InterruptedException {
        try {
            SendResult result = producer.send(message);
            if (result.getSendStatus() == SendStatus.SEND_OK) {
                receipts.put(body(message), result);
            }
        } catch (MQClientException | MQBrokerException | RemotingException unacknowledged) {
            // It may or may not be stored; nothing is promised about it.
        }
    }

    /** Waits for {@code count} further acknowledgements. */
    void awaitMore(int count) throws Exception {
        int goal = receipts.size() + count;
        await(count + " more sends are acknowledged", () -> receipts.size() >= goal);
    }

    /** The acknowledged bodies, each with its receipt. */
    Map<String, SendResult> receipts() {
        return Map.copyOf(receipts);
    }

    Set<String> acknowledged() {
        return receipts().keySet();
    }

    @Override
    public void close() {
        stopping = true;
        ended.join();
    }
}
