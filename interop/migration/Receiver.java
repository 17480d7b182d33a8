package migration;

import static migration.Offline.SOON_MS;
import static migration.Offline.await;
import static migration.Offline.body;
import static migration.Offline.equal;

import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import org.apache.rocketmq.common.message.MessageExt;

/** The group {@code workers}, which receives {@code jobs} with POP before and after an import. */
final class Receiver {
    interface Sender {
        void send(String body) throws Exception;
    }

    private static final long HOUR_MS = 3_600_000;

    private final Wire wire;
    private final Sender sender;
    private final List<String> owed =
            new ArrayList<>(List.of("hurried", "lapsed.0", "lapsed.1", "untouched"));
    private MessageExt unfinished;

    /** Leaves two messages in the Java broker's retry topic for POP, one of them received again. */
    Receiver(Wire wire, Sender sender) throws Exception {
        this.wire = wire;
        this.sender = sender;
        take(1_000, "lapsed.0", "lapsed.1");
        await("both have lapsed", () -> wire.end("%RETRY%workers_jobs", 0) == 2);
        await("one comes again", () -> wire.pop(1, SOON_MS + 15_000).size() == 1);
    }

    void leaveUnacknowledged() throws Exception {
        // A pop takes from the retry topic too, so this is done with that out of the way.
        wire.hide("%RETRY%workers_jobs");
        List<MessageExt> taken = take(HOUR_MS, "acknowledged", "hurried", "unfinished", "invisible");
        wire.acknowledge(taken.get(0));
        wire.changeInvisibility(taken.get(1), SOON_MS);
        unfinished = taken.get(2);
        sender.send("untouched");
    }

    /** A kill may take the group's last offset with it. The message then has to come again. */
    void acknowledgeWithAnOldHandle(boolean wasKilled) throws Exception {
        try {
            wire.acknowledge(unfinished);
        } catch (AssertionError refusal) {
            if (!wasKilled) {
                throw refusal;
            }
            owed.add("unfinished");
        }
    }

    void carryOn(boolean wasKilled) throws Exception {
        var failures = new TreeMap<String, List<Integer>>();
        await("the unacknowledged messages come again", () -> {
            for (MessageExt message : wire.pop(32, HOUR_MS)) {
                failures.computeIfAbsent(body(message), none -> new ArrayList<>())
                        .add(message.getReconsumeTimes());
            }
            return failures.keySet().containsAll(owed);
        });
        if (!wasKilled) {
            equal("{hurried=[1], lapsed.0=[2], lapsed.1=[1], untouched=[0]}", failures.toString(),
                    "each delivery's count of failures");
        }
    }

    private List<MessageExt> take(long invisibleMs, String... bodies) throws Exception {
        long end = wire.end("jobs", 0) + bodies.length;
        for (String body : bodies) {
            sender.send(body);
        }
        await("they are in the queue", () -> wire.end("jobs", 0) == end);
        List<MessageExt> taken = wire.pop(bodies.length, invisibleMs);
        equal(List.of(bodies), Offline.bodies(taken), "the messages received");
        return taken;
    }
}
