package interop;

import static interop.Check.await;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** The server goes down and comes back, under clients that keep running. */
final class ResumeScenarios {
    @Scenario(alone = true)
    static void afterSigtermAndKill(Fixture f) throws Exception {
        Sdk sdk = Sdk.withTopic(f, "TRANSACTION");
        List<String> seen = new CopyOnWriteArrayList<>();
        sdk.push(view -> seen.add(Sdk.body(view)));
        var producer = sdk.own(
                sdk.producerBuilder().setTransactionChecker(view -> TransactionResolution.COMMIT).build());
        for (String ending : new String[] {"stop", "kill"}) {
            Main.server(ending);
            Main.server("start");
            // Left to a check, which needs the telemetry stream to be back too.
            await("a send succeeds", () -> {
                try {
                    return producer.send(sdk.message(ending).build(), producer.beginTransaction()) != null;
                } catch (ClientException | RuntimeException notYet) {
                    return false;
                }
            });
            await("the message has come", () -> seen.contains(ending));
        }
    }
}
