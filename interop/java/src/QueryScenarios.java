package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Messages.bodies;
import static interop.Messages.body;
import static interop.Messages.numbered;
import static interop.Messages.offsetId;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Finding messages by id and by key.
 *
 * <p>Never pass a unique id to {@code viewMessage}: the client first reads it as an offset id, and
 * dials whatever address that spells.
 */
final class QueryScenarios {
    @Scenario
    static void byOffsetId(Fixture f) throws Exception {
        f.createTopic(2);
        f.sendTo(1, List.of("before"));
        Message message = new Message(f.topic, "tag", "key", "wanted".getBytes(UTF_8));
        SendResult sent = f.producer().send(message, f.queue(1));
        f.sendTo(1, List.of("after"));

        MessageExt found = f.admin().viewMessage(f.topic, sent.getOffsetMsgId());
        equal(List.of(f.topic, 1, 1L, "wanted", "tag", sent.getMsgId(), sent.getOffsetMsgId()),
                List.of(found.getTopic(), found.getQueueId(), found.getQueueOffset(), body(found),
                        found.getTags(), found.getMsgId(), offsetId(found)),
                "topic, queue, offset, body, tag and ids");
    }

    @Scenario
    static void byOffsetIdInABatch(Fixture f) throws Exception {
        f.createTopic(1);
        List<String> batch = numbered("m", 3);
        SendResult sent = f.producer().send(batch.stream().map(f::message).toList());
        List<String> found = new ArrayList<>();
        for (String id : sent.getOffsetMsgId().split(",")) {
            found.add(body(f.admin().viewMessage(f.topic, id)));
        }
        equal(batch, found, "found");
    }

    @Scenario
    static void byUniqueId(Fixture f) throws Exception {
        f.createTopic(2);
        f.send(numbered("before", 3));
        SendResult sent = f.producer().send(f.message("wanted"));
        f.send(numbered("after", 3));
        var queries = Fixture.instanceOf(f.producer()).getMQAdminImpl();
        awaitEqual("wanted", () -> body(queries.queryMessageByUniqKey(f.topic, sent.getMsgId())),
                "found");
    }

    @Scenario
    static void byKey(Fixture f) throws Exception {
        f.createTopic(2);
        String other = f.topic + "_other";
        f.putTopic(other, 1, 1, Fixture.READ | Fixture.WRITE);
        f.producer().send(new Message(other, "", "alice", "elsewhere".getBytes(UTF_8)));
        send(f, "first", "alice");
        send(f, "second", "bob");
        send(f, "both", "alice bob");

        awaitEqual(List.of("both", "first"), () -> find(f, "alice", 0, Long.MAX_VALUE), "alice's");
        awaitEqual(List.of("both", "second"), () -> find(f, "bob", 0, Long.MAX_VALUE), "bob's");
        equal(1, f.admin().queryMessage(f.topic, "bob", 1, 0, Long.MAX_VALUE).getMessageList().size(),
                "results when one is asked for");
        refused(208, "an unused key", () -> find(f, "carol", 0, Long.MAX_VALUE));
    }

    @Scenario
    static void timeRange(Fixture f) throws Exception {
        f.createTopic(1);
        send(f, "early", "key");
        long betweenMs = System.currentTimeMillis() + 1_000;
        Thread.sleep(2_500); // The Java broker's index rounds times down by up to a second.
        send(f, "late", "key");

        awaitEqual(List.of("early", "late"), () -> find(f, "key", 0, Long.MAX_VALUE), "at any time");
        equal(List.of("early"), find(f, "key", 0, betweenMs), "before");
        equal(List.of("late"), find(f, "key", betweenMs, Long.MAX_VALUE), "after");
    }

    private static void send(Fixture f, String body, String keys) throws Exception {
        f.producer().send(new Message(f.topic, "", keys, body.getBytes(UTF_8)));
    }

    private static List<String> find(Fixture f, String key, long fromMs, long toMs)
            throws Exception {
        var found = f.admin().queryMessage(f.topic, key, 32, fromMs, toMs).getMessageList();
        return bodies(found).stream().sorted().toList();
    }
}
