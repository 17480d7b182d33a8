package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.numbered;
import static interop.Messages.offsetId;

import java.util.List;
import java.util.Map;

/** An operator's questions, which the broker passes on to a consumer. */
final class RelayScenarios {
    @Scenario
    static void consumerStatus(Fixture f) throws Exception {
        String clientId = consumeThree(f, new Inbox());
        var expected = Map.of(clientId, Map.of(f.queue(0), 3L));
        awaitEqual(expected, () -> f.admin().getConsumeStatus(f.topic, f.group, ""), "of all");
        equal(expected, f.admin().getConsumeStatus(f.topic, f.group, clientId), "of one");
    }

    @Scenario
    static void runningInfo(Fixture f) throws Exception {
        String clientId = consumeThree(f, new Inbox());
        awaitEqual(3L, () -> f.admin().getConsumerRunningInfo(f.group, clientId, false)
                .getMqTable().get(f.queue(0)).getCommitOffset(), "the queue's offset");
        var info = f.admin().getConsumerRunningInfo(f.group, clientId, true);
        equal(f.group, info.getProperties().get("consumerGroup"), "group");
        that(info.getJstack().contains("RebalanceService"), "the thread dump is there");
        refused(1, "an absent client",
                () -> f.admin().getConsumerRunningInfo(f.group, "nobody", false));
    }

    @Scenario
    static void consumeDirectly(Fixture f) throws Exception {
        Inbox inbox = new Inbox();
        String clientId = consumeThree(f, inbox);
        String id = offsetId(f.read(0, 3).get(1));
        var result = f.admin().consumeMessageDirectly(f.group, clientId, f.topic, id);
        equal("CR_SUCCESS", result.getConsumeResult().name(), "result");
        inbox.awaitExactly(List.of("m-0", "m-1", "m-1", "m-2"));
        refused(1, "an absent client",
                () -> f.admin().consumeMessageDirectly(f.group, "nobody", f.topic, id));
    }

    /** Returns the client id of a consumer that has read the topic's three messages. */
    private static String consumeThree(Fixture f, Inbox inbox) throws Exception {
        f.createTopic(1);
        f.send(numbered("m", 3));
        var consumer = f.newPushConsumer(client -> client.registerMessageListener(inbox.listener()));
        inbox.awaitAll(numbered("m", 3));
        return consumer.buildMQClientId();
    }
}
