package migration;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Queue;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * Fills a Java broker with every kind of message, and prints {@code filled}. After a line on its
 * input it carries on against the broker that has taken that one's place, and prints {@code passed}.
 *
 * <p>Its arguments are the broker's address, its major version, and {@code stopped} or {@code
 * killed}. The broker's delay levels are 1 s, {@link #SOON_MS} and an hour.
 */
public final class Offline implements TransactionListener {
    static final long SOON_MS = 30_000;

    private static final PrintStream REPORTS = System.out;
    private static final long PATIENCE_MS = 150_000;
    private static final String UNDECIDED = "TRANS_CHECK_MAX_TIME_TOPIC";

    private final String broker;
    private final boolean isVersion5;
    private final boolean wasKilled;
    private final TransactionMQProducer producer = new TransactionMQProducer("shop");
    private final DefaultMQAdminExt admin = new DefaultMQAdminExt(30_000);
    private final Queue<String> checked = new ConcurrentLinkedQueue<>();

    /** What the group {@code billing} has yet to get, each with the earliest time for it. */
    private final Map<String, Long> owed = new ConcurrentHashMap<>();

    /** The body of each offset id that a producer was given. */
    private final Map<String, String> receipts = new TreeMap<>();

    private volatile boolean hasMoved;

    private Offline(String[] arguments) {
        broker = arguments[0];
        isVersion5 = arguments[1].equals("5");
        wasKilled = arguments[2].equals("killed");
    }

    public static void main(String[] arguments) {
        System.setOut(System.err); // Some of the client's libraries log to stdout.
        try {
            new Offline(arguments).run();
        } catch (Exception | AssertionError e) {
            e.printStackTrace();
            REPORTS.println("failed " + e);
        }
        Runtime.getRuntime().halt(0); // Clients leave threads behind.
    }

    private void run() throws Exception {
        producer.setTransactionListener(this);
        producer.setSendMsgTimeout(30_000);
        producer.setHeartbeatBrokerInterval(1_000);
        producer.setPollNameServerInterval(1_000);
        producer.setMqClientApiTimeout(30_000);
        producer.start();
        admin.setMqClientApiTimeout(30_000);
        admin.start();
        var wire = new Wire(producer, broker);
        createTopics();
        fillThePast(wire);
        Receiver.Sender jobs = body -> send("jobs", body, plain -> {});
        var receiver = isVersion5 ? new Receiver(wire, jobs) : null;
        List<MessageExt> queued = wire.read("orders", 4);
        leaveRetries(wire);
        leavePending(wire);
        if (receiver != null) {
            receiver.leaveUnacknowledged();
        }
        REPORTS.println("filled");

        new BufferedReader(new InputStreamReader(System.in, UTF_8)).readLine();
        hasMoved = true;
        await("the new broker answers", () -> wire.read("orders", 4).size() >= queued.size());
        if (receiver != null) {
            receiver.acknowledgeWithAnOldHandle(wasKilled);
        }
        checkWhatWasStored(wire, queued);
        carryOn(wire);
        if (receiver != null) {
            receiver.carryOn(wasKilled);
        }
        REPORTS.println("passed");
    }

    private void createTopics() throws Exception {
        var orders = new TopicConfig("orders", 4, 4, 6);
        if (isVersion5) {
            orders.setAttributes(Map.of("+message.type", "NORMAL"));
        }
        for (var topic : List.of(orders, single("jobs"), single("fragile"), single("reborn"))) {
            admin.createAndUpdateTopicConfig(broker, topic);
            await("it has a route", () -> admin.examineTopicRouteInfo(topic.getTopicName()) != null);
        }
        for (String name : List.of("billing", "flaky", "workers", "reader")) {
            var group = new SubscriptionGroupConfig();
            group.setGroupName(name);
            group.setRetryMaxTimes(7);
            admin.createAndUpdateSubscriptionGroupConfig(broker, group);
        }
    }

    private static TopicConfig single(String name) {
        return new TopicConfig(name, 1, 1, 6);
    }

    /** Messages of each kind that {@code billing} is done with, and then some that it is not. */
    private void fillThePast(Wire wire) throws Exception {
        sendEachKind("consumed");
        var inbox = new ConcurrentLinkedQueue<String>();
        var consumer = consume("billing", "orders", inbox);
        await("billing has everything", () -> inbox.containsAll(owed.keySet()));
        awaitCommitted(wire, "billing", "orders", 4);
        consumer.shutdown();
        owed.clear();

        sendEachKind("waiting");
        send("reborn", "deleted", plain -> {});
        await("it is in its queue", () -> wire.end("reborn", 0) == 1);
        admin.deleteTopicInBroker(Set.of(broker), "reborn");
        admin.createAndUpdateTopicConfig(broker, single("reborn"));
        receipts.values().remove("deleted");
        send("reborn", "anew", plain -> {});
    }

    private void sendEachKind(String age) throws Exception {
        for (int i = 0; i < 40; i++) {
            // These do not compress, so the log takes several files.
            byte[] noise = new byte[i % 4 == 0 ? 60_000 : 30];
            new Random(i).nextBytes(noise);
            String body = age + ".plain." + i + " " + Base64.getEncoder().encodeToString(noise);
            owe(body, 0, message -> {
                message.setTags("paid");
                message.setKeys(List.of(name(body), "客户"));
                message.putUserProperty("region", "华东");
                message.setFlag(7);
            });
        }
        var batch = List.of(age + ".batch.0", age + ".batch.1", age + ".batch.2");
        producer.send(batch.stream().map(body -> message("orders", body)).toList());
        batch.forEach(body -> owed.put(body, 0L));
        owe(age + ".level", 0, message -> message.setDelayTimeLevel(1));
        if (isVersion5) {
            owe(age + ".timer", 0, message -> message.setDelayTimeMs(1_500));
        }
        transact(age + ".commit");
        transact(age + ".rollback");
    }

    /** One retry that is still delayed, and one dead letter. */
    private void leaveRetries(Wire wire) throws Exception {
        send("fragile", "dead", plain -> {});
        send("fragile", "retried", plain -> {});
        var consumer = consumer("flaky", "fragile");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            context.setDelayLevelWhenNextConsume(body(messages.get(0)).equals("dead") ? -1 : 2);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        awaitCommitted(wire, "flaky", "fragile", 1);
        consumer.shutdown();
        await("there is a dead letter", () -> wire.end("%DLQ%flaky", 0) == 1);
    }

    private void leavePending(Wire wire) throws Exception {
        transact("open.commit");
        transact("open.rollback");
        var spent = message("orders", "open.spent.commit");
        spent.getProperties().put("TRANSACTION_CHECK_TIMES", "100000");
        producer.sendMessageInTransaction(spent, null);
        await("the broker has checked twice, which copies a half message",
                () -> checked.stream().filter("open.commit"::equals).count() >= 2);
        await("it has given one up", () -> wire.end(UNDECIDED, 0) == 1);

        long soon = System.currentTimeMillis() + SOON_MS;
        owe("pending.level", soon, message -> message.setDelayTimeLevel(2));
        send("orders", "distant.level", message -> message.setDelayTimeLevel(3));
        if (isVersion5) {
            // The Java broker, if it is slow to stop, may deliver a timer up to a second early.
            owe("pending.timer", soon - 1_000, message -> message.setDeliverTimeMs(soon));
            send("orders", "distant.timer", message -> message.setDelayTimeSec(3_600));
            var recalled = send("orders", "recalled", message -> message.setDeliverTimeMs(soon - 2_000));
            producer.recallMessage("orders", recalled.getRecallHandle());
        }
    }

    private void checkWhatWasStored(Wire wire, List<MessageExt> queued) throws Exception {
        var now = wire.read("orders", 4).stream().map(Offline::describe).toList();
        for (MessageExt message : queued) {
            equal(true, now.contains(describe(message)), "whether there is " + describe(message));
            equal(describe(message), describe(wire.view("orders", message.getCommitLogOffset())),
                    "the message at a position that a consumer saved");
        }
        for (var receipt : receipts.entrySet()) {
            equal(receipt.getValue(), body(wire.view(null, Wire.position(receipt.getKey()))),
                    "the message under an id that a producer saved");
        }
        var found = admin.queryMessage("orders", "waiting.plain.5", 32, 0, Long.MAX_VALUE);
        equal(List.of("waiting.plain.5"), bodies(found.getMessageList()), "the query by key");
        equal(List.of("anew"), bodies(wire.read("reborn", 1)), "a topic that was made again");
        equal(List.of("dead"), bodies(wire.read("%DLQ%flaky", 1)), "the dead letters");
        equal(7, admin.examineSubscriptionGroupConfig(broker, "flaky").getRetryMaxTimes(), "retries");
        equal(isVersion5 ? Map.of("message.type", "NORMAL") : Map.of(),
                admin.examineTopicConfig(broker, "orders").getAttributes(), "the attributes");
    }

    private void carryOn(Wire wire) throws Exception {
        wire.resume(wire.read(UNDECIDED, 1).get(0));
        owed.put("open.spent.commit", 0L);
        owe("new", 0, plain -> {});
        var billed = new ConcurrentLinkedQueue<String>();
        var retried = new ConcurrentLinkedQueue<String>();
        consume("billing", "orders", billed);
        consume("flaky", "fragile", retried);
        await("billing has all it is owed", () -> {
            var missing = new ArrayList<>(owed.keySet());
            missing.removeAll(billed);
            equal(List.of(), missing, "what is missing");
            return true;
        });
        await("the retry comes", () -> retried.contains("retried"));
        await("the open transaction is checked", () -> checked.contains("moved open.rollback"));
        awaitCommitted(wire, "billing", "orders", 4);

        // A kill takes the offsets of the last moments with it, and nothing else.
        var surplus = new ArrayList<>(billed);
        owed.keySet().forEach(surplus::remove);
        surplus.removeIf(body -> wasKilled && (owed.containsKey(body) || body.startsWith("consumed."))
                && !body.endsWith("rollback"));
        equal(List.of(), surplus, "what billing got beyond what it was owed");
        if (!wasKilled) {
            equal(List.of("retried"), List.copyOf(retried), "what the failing group got");
        }
    }

    private static void awaitCommitted(Wire wire, String group, String topic, int queues)
            throws Exception {
        await(group + " has committed everything", () -> {
            for (int queue = 0; queue < queues; queue++) {
                equal(wire.end(topic, queue), wire.committed(group, topic, queue), "its offset");
            }
            return true;
        });
    }

    private DefaultMQPushConsumer consume(String group, String topic, Queue<String> inbox)
            throws Exception {
        var consumer = consumer(group, topic);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (String body : bodies(messages)) {
                boolean isEarly = System.currentTimeMillis() < owed.getOrDefault(body, 0L);
                inbox.add(isEarly ? "early " + body : body);
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return consumer;
    }

    private static DefaultMQPushConsumer consumer(String group, String topic) throws Exception {
        var consumer = new DefaultMQPushConsumer(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPersistConsumerOffsetInterval(500);
        consumer.setPollNameServerInterval(1_000);
        consumer.setMqClientApiTimeout(30_000);
        consumer.subscribe(topic, "*");
        return consumer;
    }

    private void owe(String body, long earliest, Consumer<Message> adjust) throws Exception {
        owed.put(name(body), earliest);
        send("orders", body, adjust);
    }

    private SendResult send(String topic, String body, Consumer<Message> adjust) throws Exception {
        var message = message(topic, body);
        adjust.accept(message);
        SendResult result = producer.send(message);
        receipts.put(result.getOffsetMsgId(), name(body));
        return result;
    }

    private void transact(String body) throws Exception {
        if (body.endsWith("commit")) {
            owed.put(body, 0L);
        }
        producer.sendMessageInTransaction(message("orders", body), null);
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return decide(body(message));
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checked.add((hasMoved ? "moved " : "") + body(message));
        return decide(body(message));
    }

    private LocalTransactionState decide(String body) {
        if (body.startsWith("open.") && !hasMoved) {
            return LocalTransactionState.UNKNOW;
        }
        return body.endsWith("commit")
                ? LocalTransactionState.COMMIT_MESSAGE
                : LocalTransactionState.ROLLBACK_MESSAGE;
    }

    private static String describe(MessageExt it) {
        var properties = new TreeMap<>(it.getProperties());
        properties.keySet().removeAll(List.of("MIN_OFFSET", "MAX_OFFSET"));
        return List.of(body(it), Arrays.hashCode(it.getBody()), it.getQueueId(), it.getQueueOffset(),
                it.getFlag(), it.getSysFlag(), it.getBornTimestamp(), it.getBornHost(),
                it.getStoreTimestamp(), it.getReconsumeTimes(), properties).toString();
    }

    private static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    /** The first word of its body. */
    static String body(Message message) {
        return name(new String(message.getBody(), UTF_8));
    }

    static List<String> bodies(List<MessageExt> messages) {
        return messages.stream().map(Offline::body).toList();
    }

    private static String name(String body) {
        return body.split(" ")[0];
    }

    static void equal(Object expected, Object actual, String what) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError(what + ": expected " + expected + ", but got " + actual);
        }
    }

    /** A failure counts as "not yet". */
    static void await(String what, Callable<Boolean> holds) throws InterruptedException {
        long deadline = System.currentTimeMillis() + PATIENCE_MS;
        Throwable cause = null;
        while (System.currentTimeMillis() < deadline) {
            try {
                if (holds.call()) {
                    return;
                }
            } catch (Exception | AssertionError e) {
                cause = e;
            }
            Thread.sleep(200);
        }
        throw new AssertionError("gave up waiting until " + what + ": " + cause, cause);
    }
}
