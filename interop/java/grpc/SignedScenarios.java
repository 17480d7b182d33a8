package interop;

import static interop.Check.equal;

import java.util.List;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;

/** Signed calls of the gRPC SDK, by users whose policies are in the log. */
final class SignedScenarios {
    private static final int UNAUTHORIZED = 40100;

    private static Sdk as(Fixture f, String user, String password) {
        Sdk sdk = new Sdk(f);
        sdk.configuration = ClientConfiguration.newBuilder()
                .setEndpoints(Sdk.ENDPOINT)
                .setCredentialProvider(new StaticSessionCredentialsProvider(user, password))
                .build();
        return sdk;
    }

    /** An SDK that cannot start gives the refusal as the cause of its exception. */
    private static void cannotStart(Check.Action start) throws Exception {
        try {
            start.run();
        } catch (IllegalStateException e) {
            for (Throwable cause = e; cause != null; cause = cause.getCause()) {
                if (String.valueOf(cause.getMessage()).contains("response-code=" + UNAUTHORIZED)) {
                    return;
                }
            }
            throw e;
        }
        throw new AssertionError("the client started");
    }

    @Scenario
    static void thePolicyHolds(Fixture f) throws Exception {
        AccessScenarios.createTopics(f, f.topic);
        var admin = AccessScenarios.admin(f, AccessScenarios.root());
        var own = List.of("Topic:" + f.topic, "Group:" + f.group);
        admin.createUser(Fixture.BROKER, "bob", "his password", "Normal");
        admin.createAcl(Fixture.BROKER, "User:bob", own, List.of("Pub", "Sub"), null, "Allow");
        Sdk bob = as(f, "bob", "his password");
        var consumer = bob.simple();
        bob.send(List.of("m"));
        equal(List.of("m"), Sdk.bodies(Sdk.take(consumer, 1)), "received");
        cannotStart(() -> bob.simple(f.group, "closed", FilterExpression.SUB_ALL));

        admin.updateAcl(Fixture.BROKER, "User:bob", own, List.of("Get"), null, "Allow");
        Sdk.refused(UNAUTHORIZED, () -> bob.send(List.of("too late")));
        Sdk.refused(UNAUTHORIZED, () -> consumer.receive(1, Sdk.MINUTE));
    }

    @Scenario
    static void strangersAreRefused(Fixture f) throws Exception {
        cannotStart(() -> new Sdk(f).producer());
        cannotStart(() -> as(f, "application", "wrong").producer());
    }
}
