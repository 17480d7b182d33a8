package peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.client.trace.TraceContext;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * The stock Java client, steered by the Rust scenarios. A line of input is {@code id verb
 * arguments}, and is answered by {@code id ok values} or {@code id error cause}, all separated by
 * tabs. Commands run side by side. The program ends with its input.
 */
public final class Peer {
    private static final String BROKER = System.getenv("BROKER_ADDR");
    private static final String BROKER_NAME = "broker-a";
    private static final int CALL_TIMEOUT_MS = 20_000;

    private record Member(DefaultMQPushConsumer consumer, String topic, Queue<String> received) {}

    private final Map<String, Member> members = new ConcurrentHashMap<>();
    private final AtomicInteger clientCount = new AtomicInteger();
    private final DefaultMQAdminExt admin = own(new DefaultMQAdminExt(CALL_TIMEOUT_MS));

    public static void main(String[] arguments) throws Exception {
        PrintStream answers = System.out;
        System.setOut(System.err); // Some of the client's libraries log to stdout.
        Peer peer = new Peer();
        peer.admin.start();
        var pool = Executors.newCachedThreadPool();
        try (var input = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
            input.lines().map(line -> List.of(line.split("\t"))).forEach(words ->
                    pool.execute(() -> answers.println(words.get(0) + "\t" + peer.answer(words))));
        } catch (IOException cause) {
            cause.printStackTrace();
        }
        Runtime.getRuntime().halt(0); // Clients leave threads behind.
    }

    private String answer(List<String> words) {
        try {
            Stream<?> values = run(words.get(1), words.subList(2, words.size()));
            return "ok" + String.join("", values.map(value -> "\t" + value).toList());
        } catch (Exception cause) {
            return "error\t" + cause.toString().replaceAll("\\s+", " ");
        }
    }

    private Stream<?> run(String verb, List<String> a) throws Exception {
        switch (verb) {
            case "send":
                return send(a.get(0), a.get(1), a.get(2), a.get(3));
            case "join":
                return join(a.get(0), a.get(1), a.get(2).equals("ordered"), a.get(3));
            case "received":
                return members.get(a.get(0)).received.stream();
            case "queues":
                return queues(members.get(a.get(0)));
            case "leave":
                members.get(a.get(0)).consumer.shutdown();
                return Stream.of();
            case "allocate":
                return allocate(a.get(0), a.get(1), a.get(2), a.get(3), a.subList(4, a.size()));
            case "permit":
                var config = new TopicConfig(a.get(0), 1, 1, Integer.parseInt(a.get(1)));
                admin.createAndUpdateTopicConfig(BROKER, config);
                return Stream.of();
            case "configure":
                var settings = new Properties();
                settings.put(a.get(0), a.get(1));
                admin.updateBrokerConfig(BROKER, settings);
                return Stream.of();
            case "members":
                return admin.examineConsumerConnectionInfo(a.get(0), BROKER).getConnectionSet()
                        .stream().map(connection -> connection.getClientId());
            case "reset":
                return admin.resetOffsetByTimestamp(a.get(0), a.get(1), 0, true).values().stream();
            case "status":
                return admin.getConsumeStatus(a.get(0), a.get(1), a.get(2)).get(a.get(2)).values()
                        .stream();
            case "running-info":
                return admin.getConsumerRunningInfo(a.get(0), a.get(1), false).formatString().lines()
                        .map(line -> line.replaceAll("\\s+", " "));
            case "consume-directly":
                var result = admin.consumeMessageDirectly(a.get(1), a.get(2), a.get(0), a.get(3));
                return Stream.of(result.getConsumeResult(), result.getRemark());
            case "version":
                return Stream.of(
                        admin.fetchBrokerRuntimeStats(BROKER).getTable().get("brokerVersionDesc"));
            case "request":
                return request(a.get(0), a.get(1));
            case "serve":
                return serve(a.get(0), a.get(1));
            case "mode":
                return mode(a.get(0), a.get(1), a.get(2));
            case "traces":
                return admin.queryMessage(a.get(0), a.get(1), 64, 0, Long.MAX_VALUE).getMessageList()
                        .stream().map(message -> new String(message.getBody(), UTF_8))
                        .flatMap(body -> TraceDataEncoder.decoderFromTraceDataString(body).stream())
                        .map(Peer::describe);
            default:
                throw new IllegalArgumentException("there is no verb " + verb);
        }
    }

    /** Sends one message with every field set, and returns its id and its queue. */
    private Stream<?> send(String topic, String codec, String shardingKey, String body)
            throws Exception {
        var producer = own(new DefaultMQProducer(topic + "_java"));
        producer.setSendMsgTimeout(CALL_TIMEOUT_MS);
        producer.setCompressType(CompressionType.of(codec));
        producer.start();
        try {
            var message = new Message(topic, "tag", "k1 k2", 7, body.getBytes(UTF_8), true);
            message.putUserProperty("name", "值");
            var result = producer.send(message, new SelectMessageQueueByHash(), shardingKey);
            return Stream.of(result.getMsgId(), result.getMessageQueue().getQueueId());
        } finally {
            producer.shutdown();
        }
    }

    /** Makes a request, and returns the body of its reply. */
    private Stream<?> request(String topic, String body) throws Exception {
        var producer = own(new DefaultMQProducer(topic + "_asker"));
        producer.start();
        try {
            var reply = producer.request(new Message(topic, body.getBytes(UTF_8)), CALL_TIMEOUT_MS);
            return Stream.of(new String(reply.getBody(), UTF_8));
        } finally {
            producer.shutdown();
        }
    }

    /** Answers each request with its body, twice over. */
    private Stream<?> serve(String topic, String group) throws Exception {
        var producer = own(new DefaultMQProducer(topic + "_replier"));
        producer.setSendMsgTimeout(CALL_TIMEOUT_MS);
        producer.start();
        var consumer = own(new DefaultMQPushConsumer(group));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            try {
                byte[] body = new String(messages.get(0).getBody(), UTF_8).repeat(2).getBytes(UTF_8);
                producer.send(MessageUtil.createReplyMessage(messages.get(0), body));
            } catch (Exception cause) {
                cause.printStackTrace();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return Stream.of();
    }

    /** How the broker tells a member of the group to read the topic. */
    private Stream<?> mode(String topic, String group, String id) throws Exception {
        var client = MQClientManager.getInstance().getOrCreateMQClientInstance(admin);
        return client.getMQClientAPIImpl()
                .queryAssignment(BROKER, topic, group, id, "AVG", MessageModel.CLUSTERING,
                        CALL_TIMEOUT_MS)
                .stream().map(assigned -> assigned.getMode()).distinct();
    }

    /** The message's id and the request id, and then what each kind of trace says. */
    private static String describe(TraceContext t) {
        var b = t.getTraceBeans().get(0);
        Stream<Object> own = switch (t.getTraceType()) {
            case Pub -> Stream.of(b.getTopic(), b.getTags(), b.getStoreHost(), b.getBodyLength(),
                    b.getMsgType(), b.getOffsetMsgId(), t.isSuccess());
            case SubBefore -> Stream.of(t.getRegionId(), b.getRetryTimes());
            case SubAfter -> Stream.of(t.isSuccess(), t.getContextCode());
            default -> Stream.of(b.getTopic(), b.getTransactionState(), b.isFromTransactionCheck());
        };
        Stream<Object> common = Stream.of(
                b.getMsgId(), t.getRequestId(), t.getTraceType(), t.getGroupName(), b.getKeys());
        return String.join(",", Stream.concat(common, own).map(String::valueOf).toList());
    }

    /** Starts a push consumer, and returns its client id, by which other verbs name it. */
    private Stream<?> join(String topic, String group, boolean ordered, String rule)
            throws Exception {
        var consumer = own(new DefaultMQPushConsumer(group));
        var member = new Member(consumer, topic, new ConcurrentLinkedQueue<>());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAwaitTerminationMillisWhenShutdown(CALL_TIMEOUT_MS);
        consumer.setAllocateMessageQueueStrategy(strategy(rule));
        consumer.subscribe(topic, "*");
        if (ordered) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                messages.forEach(message -> member.received.add(describe(message)));
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                messages.forEach(message -> member.received.add(describe(message)));
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        consumer.start();
        members.put(consumer.buildMQClientId(), member);
        return Stream.of(consumer.buildMQClientId());
    }

    private static String describe(MessageExt m) {
        boolean compressed = m.getStoreSize() < m.getBody().length;
        return String.join(",", Stream.of(
                ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()), m.getQueueId(),
                m.getQueueOffset(), m.getMsgId(), m.getTags(), m.getKeys(), m.getFlag(),
                m.getUserProperty("name"),
                compressed ? MessageSysFlag.getCompressionType(m.getSysFlag()) : "NONE",
                new String(m.getBody(), UTF_8)).map(String::valueOf).toList());
    }

    /** The client has no other way to tell which queues it holds. */
    @SuppressWarnings("deprecation")
    private static Stream<?> queues(Member member) {
        var rebalance = member.consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl();
        return rebalance.getProcessQueueTable().entrySet().stream()
                .filter(held -> held.getKey().getTopic().equals(member.topic))
                .filter(held -> !held.getValue().isDropped())
                .map(held -> held.getKey().getQueueId())
                .sorted();
    }

    /** The queues that Java's rule gives to member {@code me}. */
    private static Stream<?> allocate(
            String rule, String topic, String count, String me, List<String> ids) {
        var queues = IntStream.range(0, Integer.parseInt(count))
                .mapToObj(id -> new MessageQueue(topic, BROKER_NAME, id)).toList();
        return strategy(rule).allocate("group", me, queues, ids.stream().sorted().toList()).stream()
                .map(MessageQueue::getQueueId);
    }

    private static AllocateMessageQueueStrategy strategy(String rule) {
        return switch (rule) {
            case "average" -> new AllocateMessageQueueAveragely();
            case "circle" -> new AllocateMessageQueueAveragelyByCircle();
            case "consistent-hash" -> new AllocateMessageQueueConsistentHash();
            default -> throw new IllegalArgumentException("there is no rule " + rule);
        };
    }

    private <T extends ClientConfig> T own(T client) {
        client.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
        client.setInstanceName("peer" + clientCount.incrementAndGet());
        client.setMqClientApiTimeout(CALL_TIMEOUT_MS);
        return client;
    }
}
