package interop;

import static interop.Check.equal;
import static interop.Messages.body;

import java.util.List;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageClientExt;

/** The server goes down and comes back in mid-run, under clients that keep running. */
final class RestartScenarios {
    @Scenario(alone = true)
    static void afterSigterm(Fixture f) throws Exception {
        restartUnderLoad(f, "stop");
    }

    @Scenario(alone = true)
    static void afterKill(Fixture f) throws Exception {
        restartUnderLoad(f, "kill");
    }

    private static void restartUnderLoad(Fixture f, String ending) throws Exception {
        f.createTopic(2);
        // A broker learns of a consumer anew from its next heartbeat, by default 30 s away.
        Inbox inbox = f.consume(consumer -> consumer.setHeartbeatBrokerInterval(2_000));
        Traffic traffic = Traffic.start(f);
        try (traffic) {
            traffic.awaitMore(50);
            inbox.awaitAll(traffic.acknowledged());
            Main.server(ending);
            Main.server("start");
            traffic.awaitMore(50);
        }
        inbox.awaitAll(traffic.acknowledged());

        // The consumer saw much of it before the restart, so ask the store too.
        for (var entry : traffic.receipts().entrySet()) {
            SendResult receipt = entry.getValue();
            PullResult result =
                    f.reader().pull(receipt.getMessageQueue(), "*", receipt.getQueueOffset(), 1);
            equal(PullStatus.FOUND, result.getPullStatus(), "the pull of " + entry.getKey());
            var stored = (MessageClientExt) result.getMsgFoundList().get(0);
            equal(entry.getKey(), body(stored), "the body at its acknowledged offset");
            equal(receipt.getOffsetMsgId(), stored.getOffsetMsgId(), "its offset id");
        }
        equal(List.of(2, 2, Fixture.READ | Fixture.WRITE), f.route(f.topic), "the route");
    }
}
