package interop;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls whose types or argument order differ between client versions, for version 5. */
final class Compat {
    /** The families that only this version can run. */
    static final List<Class<?>> FAMILIES =
            List.of(SeekScenarios.class, PopScenarios.class, RecallScenarios.class);

    static final List<Class<?>> GUARDED_FAMILIES =
            List.of(AccessScenarios.class, UserScenarios.class);

    static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    static SubscriptionGroupConfig groupConfig() {
        return new SubscriptionGroupConfig();
    }

    static void deleteRoute(DefaultMQAdminExt admin, String topic) throws Exception {
        admin.deleteTopicInNameServer(Set.of(Fixture.NAMESERVER), Fixture.CLUSTER, topic);
    }
}
