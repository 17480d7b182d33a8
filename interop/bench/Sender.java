package bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.ResponseCode;

/**
 * The benchmark's load, sent by the stock client with its default settings.
 *
 * <p>Arguments: topic, tag, body bytes, connections, sends in flight on each. Each line of input,
 * {@code <milliseconds> <messages>}, runs a round up to either limit, and is answered by a line
 * {@code round <sent> <refused> <elapsed> <p50> <p99>}, with times in nanoseconds. The program ends
 * with its input, or at the first outcome that is neither success nor "busy".
 */
public final class Sender {
    private static final int NOISE_BYTES = 4 << 20;

    /** A stall should show as latency, as it does with the other generator, and not end the run. */
    private static final int SEND_TIMEOUT_MS = 30_000;

    private final String topic;
    private final String tag;
    private final int bodyBytes;
    private final int inFlight;
    private final byte[] noise = new byte[NOISE_BYTES];
    private final List<DefaultMQProducer> producers = new ArrayList<>();

    // Guarded by `this`.
    private final Map<Integer, BitSet> offsetsByQueue = new HashMap<>();
    private long[] latencies = new long[1 << 16];
    private int sent;
    private int refused;

    private Sender(String[] arguments) throws Exception {
        topic = arguments[0];
        tag = arguments[1];
        bodyBytes = Integer.parseInt(arguments[2]);
        inFlight = Integer.parseInt(arguments[4]);
        new Random().nextBytes(noise);
        for (int index = 0; index < Integer.parseInt(arguments[3]); index++) {
            DefaultMQProducer producer = new DefaultMQProducer("bench_producer");
            // Producers of one instance would share a connection.
            producer.setInstanceName("bench-" + index);
            producer.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
            producer.setSendMsgTimeout(SEND_TIMEOUT_MS);
            producer.start();
            producers.add(producer);
        }
    }

    public static void main(String[] arguments) {
        try {
            Sender sender = new Sender(arguments);
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] limits = line.split(" ");
                sender.round(Long.parseLong(limits[0]), Long.parseLong(limits[1]));
            }
            System.exit(0);
        } catch (Exception cause) {
            fail(cause);
        }
    }

    private void round(long millis, long messages) throws InterruptedException {
        long start = System.nanoTime();
        AtomicLong remaining = new AtomicLong(messages);
        List<Thread> threads = new ArrayList<>();
        for (DefaultMQProducer producer : producers) {
            Thread thread = new Thread(() -> send(producer, start + millis * 1_000_000, remaining));
            thread.start();
            threads.add(thread);
        }
        for (Thread thread : threads) {
            thread.join();
        }
        report(System.nanoTime() - start);
    }

    /** Keeps one producer's window full until the round ends, then waits for its last answers. */
    private void send(DefaultMQProducer producer, long deadline, AtomicLong remaining) {
        Semaphore window = new Semaphore(inFlight);
        try {
            long number;
            while (System.nanoTime() - deadline < 0 && (number = remaining.getAndDecrement()) > 0) {
                int from = (int) (number * bodyBytes % (NOISE_BYTES - bodyBytes));
                byte[] body = Arrays.copyOfRange(noise, from, from + bodyBytes);
                window.acquire();
                producer.send(new Message(topic, tag, body), new Outcome(window));
            }
            window.acquire(inFlight);
        } catch (Exception cause) {
            fail(cause);
        }
    }

    private final class Outcome implements SendCallback {
        private final long start = System.nanoTime();
        private final Semaphore window;

        Outcome(Semaphore window) {
            this.window = window;
        }

        @Override
        public void onSuccess(SendResult result) {
            countSent(result, System.nanoTime() - start);
            window.release();
        }

        @Override
        public void onException(Throwable cause) {
            if (!isBusy(cause)) {
                fail(cause);
            }
            countRefused();
            window.release();
        }
    }

    private static boolean isBusy(Throwable cause) {
        if (cause instanceof MQBrokerException refusal) {
            return refusal.getResponseCode() == ResponseCode.SYSTEM_BUSY
                || refusal.getResponseCode() == ResponseCode.SERVICE_NOT_AVAILABLE;
        }
        return cause.getCause() != null && isBusy(cause.getCause());
    }

    private synchronized void countSent(SendResult result, long latency) {
        int queue = result.getMessageQueue().getQueueId();
        BitSet offsets = offsetsByQueue.computeIfAbsent(queue, unused -> new BitSet());
        int offset = Math.toIntExact(result.getQueueOffset());
        if (result.getSendStatus() != SendStatus.SEND_OK || offsets.get(offset)) {
            fail(new IllegalStateException("not a success, or an offset given twice: " + result));
        }
        offsets.set(offset);
        if (sent == latencies.length) {
            latencies = Arrays.copyOf(latencies, sent * 2);
        }
        latencies[sent++] = latency;
    }

    private synchronized void countRefused() {
        refused++;
    }

    private synchronized void report(long elapsed) {
        Arrays.sort(latencies, 0, sent);
        long p50 = latencies[sent / 2];
        long p99 = latencies[(int) (sent * 0.99)];
        System.out.println("round " + sent + " " + refused + " " + elapsed + " " + p50 + " " + p99);
        sent = 0;
        refused = 0;
    }

    /** Halts, because the client's threads would keep the process alive. */
    static void fail(Throwable cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
