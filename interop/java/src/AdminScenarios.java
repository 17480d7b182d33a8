package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Check.refused;
import static interop.Check.that;
import static interop.Messages.bodies;
import static interop.Messages.numbered;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.rocketmq.common.message.MessageQueue;

/** The calls behind {@code mqadmin}. */
final class AdminScenarios {
    @Scenario
    static void topicLifeCycle(Fixture f) throws Exception {
        var admin = f.admin();
        f.putTopic(f.topic, 2, 2, Fixture.READ | Fixture.WRITE);
        that(admin.fetchAllTopicList().getTopicList().contains(f.topic), "the topic is listed");
        f.putTopic(f.topic, 6, 3, Fixture.READ | Fixture.WRITE);
        equal(3, f.producer().fetchPublishMessageQueues(f.topic).size(), "writable queues");
        equal(6, f.reader().fetchSubscribeMessageQueues(f.topic).size(), "readable queues");
        f.sendTo(0, List.of("doomed"));
        f.reader().awaitLength(f.queue(0), 1);

        admin.deleteTopicInBroker(Set.of(Fixture.BROKER), f.topic);
        refused(17, "a pull from a deleted topic", () -> f.reader().pull(f.queue(0), "*", 0, 1));
        // A registration that was already on its way may bring the route back once.
        awaitEqual(17, () -> {
            Compat.deleteRoute(admin, f.topic);
            return Check.codeOf(() -> f.route(f.topic));
        }, "the code for a deleted topic's route");

        f.createTopic(1);
        f.sendTo(0, List.of("fresh"));
        equal(List.of("fresh"), bodies(f.read(0, 1)), "the topic made anew");
    }

    @Scenario
    static void groupLifeCycle(Fixture f) throws Exception {
        f.createTopic(1);
        Reader member = f.newReader(f.group, null);
        Check.Action pull = () -> member.pull(f.queue(0), "*", 0, 1);
        var config = Compat.groupConfig();
        config.setGroupName(f.group);
        for (boolean enabled : List.of(false, true, false)) {
            config.setConsumeEnable(enabled);
            f.admin().createAndUpdateSubscriptionGroupConfig(Fixture.BROKER, config);
            equal(enabled ? 0 : 16, Check.codeOf(pull), "a pull's code; enabled: " + enabled);
        }
        f.admin().deleteSubscriptionGroup(Fixture.BROKER, f.group);
        equal(0, Check.codeOf(pull), "the code of a pull that makes the group anew");
    }

    @Scenario
    static void clusterInfo(Fixture f) throws Exception {
        var cluster = f.admin().examineBrokerClusterInfo();
        equal(Map.of(Fixture.CLUSTER, Set.of(Fixture.BROKER_NAME)), cluster.getClusterAddrTable(),
                "clusters");
        var broker = cluster.getBrokerAddrTable().get(Fixture.BROKER_NAME);
        equal(Fixture.CLUSTER, broker.getCluster(), "the broker's cluster");
        equal(Map.of(0L, Fixture.BROKER), broker.getBrokerAddrs(), "the broker's addresses");
    }

    @Scenario
    static void topicLists(Fixture f) throws Exception {
        f.createTopic(1);
        var expected = Set.of(f.topic, "TBW102", Fixture.CLUSTER, Fixture.BROKER_NAME);
        var all = f.admin().fetchAllTopicList().getTopicList();
        that(all.containsAll(expected), expected + " are among " + all);
        var ofCluster = f.admin().fetchTopicsByCLuster(Fixture.CLUSTER).getTopicList();
        that(ofCluster.containsAll(expected), expected + " are among the cluster's " + ofCluster);
        equal(List.of(8, 8, 7), f.route("TBW102"), "the route of the template topic");
    }

    @Scenario
    static void keyValueConfig(Fixture f) throws Exception {
        var admin = f.admin();
        String space = f.topic;
        admin.createAndUpdateKvConfig(space, "a", "1");
        admin.createAndUpdateKvConfig(space, "b", "2");
        admin.createAndUpdateKvConfig(space, "a", "три");
        equal("три", admin.getKVConfig(space, "a"), "an updated value");
        equal(Map.of("a", "три", "b", "2"), admin.getKVListByNamespace(space).getTable(), "all");
        admin.deleteKvConfig(space, "a");
        refused(22, "a deleted key", () -> admin.getKVConfig(space, "a"));
        refused(22, "an unknown namespace", () -> admin.getKVListByNamespace(space + "_other"));
    }

    @Scenario(alone = true)
    static void writePermission(Fixture f) throws Exception {
        f.createTopic(1);
        var admin = f.admin();
        // The Java broker's periodic registration may undo a wipe, so each try wipes again.
        awaitEqual(List.of(1, 1, Fixture.READ), () -> {
            that(admin.wipeWritePermOfBroker(Fixture.NAMESERVER, Fixture.BROKER_NAME) > 0,
                    "the wipe counts its topics");
            return f.route(f.topic);
        }, "the route after a wipe");
        that(admin.addWritePermOfBroker(Fixture.NAMESERVER, Fixture.BROKER_NAME) > 0,
                "the grant counts its topics");
        equal(List.of(1, 1, Fixture.READ | Fixture.WRITE), f.route(f.topic), "the route again");
    }

    /** Request 202. */
    @Scenario
    static void topicStats(Fixture f) throws Exception {
        f.createTopic(2);
        f.sendTo(1, numbered("m", 3));
        long lastMs = f.read(1, 3).get(2).getStoreTimestamp();
        Map<MessageQueue, List<Long>> stats = new HashMap<>();
        f.admin().examineTopicStats(f.topic).getOffsetTable().forEach((queue, row) -> stats.put(
                queue, List.of(row.getMinOffset(), row.getMaxOffset(), row.getLastUpdateTimestamp())));
        equal(Map.of(f.queue(0), List.of(0L, 0L, 0L), f.queue(1), List.of(0L, 3L, lastMs)), stats,
                "minimum, maximum and last store time");
    }

    /** Request 203. */
    @Scenario
    static void consumerConnections(Fixture f) throws Exception {
        f.createTopic(1);
        var consumer = f.newPushConsumer(client -> {
            client.subscribe(f.topic, "a || b");
            client.registerMessageListener(new Inbox().listener());
        });
        awaitEqual(List.of(1, 1, Fixture.READ | Fixture.WRITE), () -> f.route("%RETRY%" + f.group),
                "the route of the retry topic, which a heartbeat makes");
        Callable<List<String>> members = () -> f.admin().examineConsumerConnectionInfo(f.group)
                .getConnectionSet().stream().map(c -> c.getClientId() + " " + c.getLanguage()).toList();
        awaitEqual(List.of(consumer.buildMQClientId() + " JAVA"), members, "members");
        var group = f.admin().examineConsumerConnectionInfo(f.group);
        equal("CONSUME_PASSIVELY CLUSTERING CONSUME_FROM_FIRST_OFFSET",
                group.getConsumeType() + " " + group.getMessageModel() + " "
                        + group.getConsumeFromWhere(), "how the group consumes");
        var subscription = group.getSubscriptionTable().get(f.topic);
        equal("a || b", subscription.getSubString(), "the subscription");
        equal(Set.of("a", "b"), subscription.getTagsSet(), "its tags");

        consumer.shutdown();
        awaitEqual(Check.PROMPTLY, 206, () -> Check.codeOf(members::call), "the code with no member");
    }

    /** Request 204. */
    @Scenario
    static void producerConnections(Fixture f) throws Exception {
        f.createTopic(1);
        var producer = f.newProducer(null, client -> client.setHeartbeatBrokerInterval(1_000));
        producer.send(f.message("hello"));
        Callable<List<String>> clients = () -> f.admin()
                .examineProducerConnectionInfo(producer.getProducerGroup(), f.topic)
                .getConnectionSet().stream().map(c -> c.getClientId()).toList();
        awaitEqual(List.of(producer.buildMQClientId()), clients, "producers");
        producer.shutdown();
        awaitEqual(Check.PROMPTLY, 1, () -> Check.codeOf(clients::call), "the code with no producer");
    }

    /** Request 208. */
    @Scenario
    static void consumeStats(Fixture f) throws Exception {
        f.createTopic(1);
        f.send(numbered("read", 4));
        var consumer = f.newPushConsumer(c -> c.registerMessageListener(new Inbox().listener()));
        f.awaitCommitted(4);
        consumer.shutdown();
        f.send(numbered("unread", 3));
        long lastReadMs = f.read(0, 7).get(3).getStoreTimestamp();

        var row = f.admin().examineConsumeStats(f.group).getOffsetTable().get(f.queue(0));
        equal(List.of(7L, 4L, lastReadMs),
                List.of(row.getBrokerOffset(), row.getConsumerOffset(), row.getLastTimestamp()),
                "the queue's end, the group's offset and the store time of the last one read");
    }
}
