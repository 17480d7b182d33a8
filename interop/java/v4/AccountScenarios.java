package interop;

import static interop.AccessScenarios.NO_PERMISSION;
import static interop.Check.refused;
import static interop.Mqadmin.mqadmin;

/** The ACL commands of mqadmin 4: what they print, and what they do to a client. */
final class AccountScenarios {
    @Scenario(alone = true)
    static void mqadminCommands(Fixture f) throws Exception {
        AccessScenarios.createTopics(f, f.topic);
        var cashier = f.newProducer(AccessScenarios.as("cashier", "12345678"), plain -> {});
        Check.Action send = () -> cashier.send(f.message("m"), f.queue(0));
        String update = "updateAclConfig -c %s -a cashier -s 12345678 -t %s=%s";
        String done = ".* " + Fixture.BROKER + " success.*";

        refused(NO_PERMISSION, "a send without an account", send);
        mqadmin(update, Fixture.CLUSTER, f.topic, "SUB").as(AccessScenarios.root()).prints(done);
        refused(NO_PERMISSION, "a send with only SUB", send);
        mqadmin(update, Fixture.CLUSTER, f.topic, "PUB").as(AccessScenarios.root()).prints(done);
        send.run();
        mqadmin("deleteAclConfig -c %s -a cashier", Fixture.CLUSTER).as(AccessScenarios.root()).prints(done);
        refused(NO_PERMISSION, "a send of a deleted account", send);
    }
}
