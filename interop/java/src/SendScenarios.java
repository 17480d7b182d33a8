package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.numbered;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.zip.CRC32;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** Every way to send, and what of a message reaches its consumer. */
final class SendScenarios {
    @Scenario
    static void sync(Fixture f) throws Exception {
        f.createTopic(1);
        List<String> sent = numbered("m", 40);
        for (int i = 0; i < sent.size(); i++) {
            SendResult result = f.producer().send(f.message(sent.get(i)));
            equal(SendStatus.SEND_OK, result.getSendStatus(), "status");
            equal(f.queue(0), result.getMessageQueue(), "queue");
            equal((long) i, result.getQueueOffset(), "queue offset");
            equal("DefaultRegion", result.getRegionId(), "region");
        }
        equal(sent, bodies(f.read(0, sent.size())), "stored");
    }

    @Scenario
    static void async(Fixture f) throws Exception {
        f.createTopic(1);
        Map<String, CompletableFuture<SendResult>> results = new HashMap<>();
        for (String body : numbered("m", 100)) {
            var result = new CompletableFuture<SendResult>();
            results.put(body, result);
            f.producer().send(f.message(body), new SendCallback() {
                @Override
                public void onSuccess(SendResult sent) {
                    result.complete(sent);
                }

                @Override
                public void onException(Throwable cause) {
                    result.completeExceptionally(cause);
                }
            });
        }
        Map<Long, String> acknowledged = new HashMap<>();
        for (var entry : results.entrySet()) {
            SendResult result = entry.getValue().get(Check.PATIENCE.toSeconds(), TimeUnit.SECONDS);
            equal(SendStatus.SEND_OK, result.getSendStatus(), "status");
            acknowledged.put(result.getQueueOffset(), entry.getKey());
        }
        for (MessageExt stored : f.read(0, results.size())) {
            equal(acknowledged.get(stored.getQueueOffset()), body(stored), "the body at its offset");
        }
    }

    @Scenario
    static void oneWay(Fixture f) throws Exception {
        f.createTopic(1);
        List<String> sent = numbered("m", 50);
        for (String body : sent) {
            f.producer().sendOneway(f.message(body));
        }
        equal(Set.copyOf(sent), Set.copyOf(bodies(f.read(0, sent.size()))), "stored");
    }

    @Scenario
    static void batch(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(List.of("before"));
        List<Message> batch = new ArrayList<>();
        for (int i = 0; i < 20; i++) {
            batch.add(new Message(f.topic, "tag" + i, "key" + i, i, ("m" + i).getBytes(UTF_8), true));
        }
        SendResult result = f.producer().send(batch);
        equal(1L, result.getQueueOffset(), "the offset of the first entry");

        List<MessageExt> stored = f.read(0, 21).subList(1, 21);
        equal(bodies(batch), bodies(stored), "bodies");
        for (int i = 0; i < stored.size(); i++) {
            MessageExt entry = stored.get(i);
            equal("tag" + i, entry.getTags(), "tag");
            equal("key" + i, entry.getKeys(), "key");
            equal(i, entry.getFlag(), "flag");
            equal(result.getMsgId().split(",")[i], entry.getMsgId(), "unique id");
            equal(result.getOffsetMsgId().split(",")[i], offsetId(entry), "offset id");
        }
    }

    @Scenario
    static void toGivenQueue(Fixture f) throws Exception {
        f.createTopic(4);
        f.sendTo(3, numbered("three", 3));
        f.sendTo(1, numbered("one", 2));
        equal(numbered("three", 3), bodies(f.read(3, 3)), "queue 3");
        equal(numbered("one", 2), bodies(f.read(1, 2)), "queue 1");
        equal(0L, f.reader().length(f.queue(0)), "the length of queue 0");
    }

    @Scenario
    static void bySelector(Fixture f) throws Exception {
        f.createTopic(3);
        for (int i = 0; i < 6; i++) {
            SendResult result = f.producer().send(f.message("m" + i),
                    (queues, message, key) -> queues.get((Integer) key % queues.size()), i);
            equal(f.queue(i % 3), result.getMessageQueue(), "queue");
        }
        for (int id = 0; id < 3; id++) {
            equal(List.of("m" + id, "m" + (id + 3)), bodies(f.read(id, 2)), "queue " + id);
        }
    }

    @Scenario(alone = true)
    static void compressedZlib(Fixture f) throws Exception {
        compressed(f, "ZLIB", 3);
    }

    @Scenario(alone = true)
    static void compressedLz4(Fixture f) throws Exception {
        compressed(f, "LZ4", 1);
    }

    @Scenario(alone = true)
    static void compressedZstd(Fixture f) throws Exception {
        compressed(f, "ZSTD", 2);
    }

    /** Chosen for the whole JVM: version 4's setter changes the label and not the compressor. */
    private static void compressed(Fixture f, String type, int codec) throws Exception {
        f.createTopic(1);
        String text = String.join(" ", numbered("word", 10_000));
        System.setProperty("rocketmq.message.compressType", type);
        try {
            f.send(List.of(text));
        } finally {
            System.clearProperty("rocketmq.message.compressType");
        }
        MessageExt stored = f.read(0, 1).get(0);
        that(text.equals(body(stored)), "the body comes back as it was sent");
        that(stored.getStoreSize() < text.length() * 3 / 4, "the body is stored compressed");
        equal(codec, stored.getSysFlag() >> 8 & 7, "the codec bits");
    }

    @Scenario
    static void largeBody(Fixture f) throws Exception {
        f.createTopic(1);
        byte[] noise = new byte[4_000_000];
        new Random(1).nextBytes(noise);
        f.newProducer(null, producer -> producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE))
                .send(new Message(f.topic, noise));
        that(Arrays.equals(noise, f.read(0, 1).get(0).getBody()), "the body comes back whole");
    }

    @Scenario
    static void withoutWait(Fixture f) throws Exception {
        f.createTopic(1);
        Message message = f.message("hasty");
        message.setWaitStoreMsgOK(false);
        equal(SendStatus.SEND_OK, f.producer().send(message).getSendStatus(), "status");
        equal(List.of("hasty"), bodies(f.read(0, 1)), "stored");
    }

    @Scenario
    static void vipPort(Fixture f) throws Exception {
        f.createTopic(1);
        Set<String> dialled = ConcurrentHashMap.newKeySet();
        var hook = new RequestHook((address, request) -> {
            if (request.getCode() == 310) {
                dialled.add(address);
            }
        });
        f.newProducer(hook, producer -> producer.setVipChannelEnabled(true)).send(f.message("vip"));
        equal(Set.of("127.0.0.1:" + (brokerPort() - 2)), dialled, "where the send went");
        MessageExt stored = f.read(0, 1).get(0);
        equal("vip", body(stored), "stored");
        equal(brokerAddress(), stored.getStoreHost(), "the store host");
    }

    @Scenario
    static void binaryHeaders(Fixture f) throws Exception {
        f.createTopic(1);
        var binary = new RequestHook(
                (address, request) -> request.setSerializeTypeCurrentRPC(SerializeType.ROCKETMQ));
        Message message = f.message("binary");
        message.putUserProperty("city", "杭州");
        SendResult result = f.newProducer(binary, plain -> {}).send(message);
        MessageExt stored = f.newReader(f.group, binary).readAll(f.queue(0), 1).get(0);
        equal("binary", body(stored), "body");
        equal("杭州", stored.getUserProperty("city"), "property");
        equal(result.getOffsetMsgId(), offsetId(stored), "offset id");
    }

    @Scenario
    static void delayLevels(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox inbox = f.consume();
        f.send(List.of("at once"));
        inbox.awaitExactly(List.of("at once"));

        long sentMs = System.currentTimeMillis();
        for (int level : List.of(18, 2, 1)) {
            Message message = new Message(f.topic, "late", ("level " + level).getBytes(UTF_8));
            message.setDelayTimeLevel(level);
            f.producer().send(message);
        }
        inbox.awaitExactly(List.of("at once", "level 1", "level 2"));
        Map<String, Long> delaysMs = Map.of("level 1", 1_000L, "level 2", 5_000L);
        for (var delivery : inbox.deliveries().subList(1, 3)) {
            long lateMs = delivery.arrivedMs() - sentMs - delaysMs.get(body(delivery.message()));
            that(lateMs >= 0, "not early, but it was by " + -lateMs + " ms");
            that(lateMs < Check.PROMPTLY.toMillis(), "on time, but " + lateMs + " ms late");
            equal(f.topic, delivery.message().getTopic(), "topic");
            equal("late", delivery.message().getTags(), "tag");
        }
    }

    @Scenario
    static void createsTopic(Fixture f) throws Exception {
        refused(17, "the route of an unknown topic", () -> f.route(f.topic));
        SendResult result = f.producer().send(f.message("first"));
        awaitEqual(List.of(4, 4, Fixture.READ | Fixture.WRITE), () -> f.route(f.topic), "route");
        equal(List.of("first"), bodies(f.read(result.getMessageQueue().getQueueId(), 1)), "stored");
    }

    @Scenario
    static void fieldsArriveIntact(Fixture f) throws Exception {
        f.createTopic(1);
        Map<String, String> properties =
                Map.of("plain", "value", "ключ", "订单 🚀", "quoted", "a \"b\" \\ {c:d},\n\te=f");
        byte[] everyByte = new byte[256];
        for (int i = 0; i < everyByte.length; i++) {
            everyByte[i] = (byte) i;
        }
        Message message = new Message(f.topic, "付款", "k1 clé", -7, everyByte, true);
        properties.forEach(message::putUserProperty);
        long beforeMs = System.currentTimeMillis();
        f.producer().send(message);
        long afterMs = System.currentTimeMillis();

        MessageExt stored = f.read(0, 1).get(0);
        that(Arrays.equals(everyByte, stored.getBody()), "the body is intact");
        equal(f.topic, stored.getTopic(), "topic");
        equal("付款", stored.getTags(), "tag");
        equal("k1 clé", stored.getKeys(), "keys");
        equal(-7, stored.getFlag(), "flag");
        equal(0, stored.getReconsumeTimes(), "reconsume times");
        properties.forEach((key, value) -> equal(value, stored.getUserProperty(key), key));
        equal(Fixture.CLUSTER, stored.getProperty("CLUSTER"), "cluster");
        equal("127.0.0.1", stored.getBornHostString(), "born host");
        var crc = new CRC32();
        crc.update(everyByte);
        equal((int) crc.getValue() & 0x7FFFFFFF, stored.getBodyCRC(), "checksum");
        var times = List.of(beforeMs, stored.getBornTimestamp(), stored.getStoreTimestamp(), afterMs);
        equal(times.stream().sorted().toList(), times, "before, born, stored and after");
    }

    @Scenario
    static void idsMatch(Fixture f) throws Exception {
        f.createTopic(1);
        List<SendResult> results = new ArrayList<>();
        for (String body : numbered("m", 5)) {
            results.add(f.producer().send(f.message(body)));
        }
        List<MessageExt> stored = f.read(0, 5);
        for (int i = 0; i < stored.size(); i++) {
            equal(results.get(i).getMsgId(), stored.get(i).getMsgId(), "unique id");
            equal(results.get(i).getOffsetMsgId(), offsetId(stored.get(i)), "offset id");
            equal(brokerAddress(), stored.get(i).getStoreHost(), "the store host");
        }
        equal(5L, stored.stream().map(SendScenarios::offsetId).distinct().count(), "distinct ids");
    }

    private static String offsetId(MessageExt message) {
        return ((MessageClientExt) message).getOffsetMsgId();
    }

    private static int brokerPort() {
        return Integer.parseInt(Fixture.BROKER.split(":")[1]);
    }

    private static InetSocketAddress brokerAddress() {
        return new InetSocketAddress("127.0.0.1", brokerPort());
    }
}
