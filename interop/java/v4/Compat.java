package interop;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.common.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls whose types or argument order differ between client versions, for version 4. */
final class Compat {
    /** The families that only this version can run. */
    static final List<Class<?>> FAMILIES = List.of();

    static final List<Class<?>> GUARDED_FAMILIES = List.of(AccessScenarios.class, AccountScenarios.class);

    static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    static SubscriptionGroupConfig groupConfig() {
        return new SubscriptionGroupConfig();
    }

    static void deleteRoute(DefaultMQAdminExt admin, String topic) throws Exception {
        admin.deleteTopicInNameServer(Set.of(Fixture.NAMESERVER), topic, Fixture.CLUSTER);
    }
}
