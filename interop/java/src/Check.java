package interop;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;

/** Assertions, and waits that end at a deadline. */
final class Check {
    /** Covers a client's slowest timers in a row: routes or heartbeat (30 s), rebalance (20 s). */
    static final Duration PATIENCE = Duration.ofSeconds(90);

    /** Well short of the timers that would hide a missing wake-up: 15 s and more. */
    static final Duration PROMPTLY = Duration.ofSeconds(8);

    private static final long POLL_INTERVAL_MS = 50;

    /** A call that may throw anything. */
    interface Action {
        void run() throws Exception;
    }

    static void that(boolean holds, String claim) {
        if (!holds) {
            throw new AssertionError("not true: " + claim);
        }
    }

    static <T> void equal(T expected, T actual, String what) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError(what + ": expected " + expected + ", got " + actual);
        }
    }

    static void await(String claim, Callable<Boolean> holds) throws Exception {
        awaitEqual(true, holds, claim);
    }

    static <T> void awaitEqual(T expected, Callable<T> actual, String what) throws Exception {
        awaitEqual(PATIENCE, expected, actual, what);
    }

    /** Polls until the value is as expected. Until the deadline, a refusal means "not yet". */
    static <T> void awaitEqual(Duration patience, T expected, Callable<T> actual, String what)
            throws Exception {
        long deadline = System.nanoTime() + patience.toNanos();
        while (System.nanoTime() < deadline) {
            try {
                if (expected.equals(actual.call())) {
                    return;
                }
            } catch (MQClientException | MQBrokerException notYet) {
                // The last call, below, reports it if it lasts.
            }
            Thread.sleep(POLL_INTERVAL_MS);
        }
        equal(expected, actual.call(), what + " after " + patience.toSeconds() + " s");
    }

    /** The response code that the action fails with, or 0 if it succeeds. */
    static int codeOf(Action action) throws Exception {
        try {
            action.run();
            return 0;
        } catch (MQBrokerException e) {
            return e.getResponseCode();
        } catch (MQClientException e) {
            return e.getResponseCode();
        }
    }

    static void refused(int code, String what, Action action) throws Exception {
        equal(code, codeOf(action), "the code for " + what);
    }
}
