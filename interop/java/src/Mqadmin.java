package interop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/**
 * Runs the stock {@code mqadmin} in this JVM, and checks what it prints, as its exit status says
 * nothing. A pattern must match a whole line, in which each run of spaces counts as one.
 */
final class Mqadmin {
    static final boolean IS_5 = MQVersion.CURRENT_VERSION >= MQVersion.Version.V5_0_0.ordinal();

    private static final long POLL_INTERVAL_MS = 300;
    /** A class or a cause, and not a setting such as {@code pullTimeDelayMillsWhenException}. */
    private static final Pattern EXCEPTION = Pattern.compile("(?<!When)Exception");
    private static final Pattern BODY_FILE = Pattern.compile("Message Body Path: (\\S+)");

    /** Where this thread's output goes, while it runs a command. */
    private static final ThreadLocal<OutputStream> CAPTURE = new ThreadLocal<>();

    private static boolean isSetUp;

    private final String command;

    /** Null for unsigned requests. */
    private final RPCHook user;

    private Mqadmin(String command, RPCHook user) {
        this.command = command;
        this.user = user;
    }

    /** The command is split at spaces. */
    static Mqadmin mqadmin(String format, Object... values) {
        return new Mqadmin(format.formatted(values), null);
    }

    Mqadmin as(RPCHook signer) {
        return new Mqadmin(command, signer);
    }

    /** Runs it once, and returns its output. */
    String prints(String... patterns) throws Exception {
        String output = run();
        Check.that(matches(output, patterns), "`" + command + "` prints " + List.of(patterns)
                + ", and no exception. It printed: " + output.replace("\n", " / "));
        return output;
    }

    /** Runs it until it prints these. */
    String comesToPrint(String... patterns) throws Exception {
        long deadline = System.nanoTime() + Check.PATIENCE.toNanos();
        while (System.nanoTime() < deadline) {
            String output = run();
            if (matches(output, patterns)) {
                return output;
            }
            Thread.sleep(POLL_INTERVAL_MS);
        }
        return prints(patterns);
    }

    void failsWith(String words) throws Exception {
        String output = run();
        Check.that(output.contains("Exception") && output.contains(words),
                "`" + command + "` fails with " + words + ". It printed: " + output);
    }

    private static boolean matches(String output, String... patterns) {
        return !EXCEPTION.matcher(output).find() && Stream.of(patterns)
                .allMatch(pattern -> output.lines().anyMatch(line -> line.matches(pattern)));
    }

    private String run() throws Exception {
        var captured = new ByteArrayOutputStream();
        synchronized (Mqadmin.class) {
            setUp();
            writeCredentials();
            CAPTURE.set(captured);
            try {
                MQAdminStartup.main0(command.split(" "), user);
            } finally {
                CAPTURE.remove();
                forgetCommands();
            }
        }
        String output = captured.toString(UTF_8).replaceAll("[ \\t]+", " ").replaceAll("(?m)^ | $", "");
        // It saves the body of each message that it shows, under /tmp.
        for (Matcher file = BODY_FILE.matcher(output); file.find(); ) {
            Files.deleteIfExists(Path.of(file.group(1)));
        }
        return output;
    }

    private static void setUp() throws IOException {
        if (!isSetUp) {
            Path home = Path.of(System.getProperty("user.home"));
            // Version 4 does not start without this file.
            Files.writeString(Files.createDirectories(home.resolve("conf")).resolve("logback_tools.xml"),
                    "<configuration/>");
            System.setProperty("rocketmq.home.dir", home.toString());
            System.setOut(capturing(System.out));
            System.setErr(capturing(System.err));
            isSetUp = true;
        }
    }

    /** Version 4 takes them only from this file. */
    private void writeCredentials() throws IOException {
        Path file = Path.of(System.getProperty("user.home"), "conf", "tools.yml");
        Files.deleteIfExists(file);
        if (user instanceof AclClientRPCHook hook) {
            var credentials = hook.getSessionCredentials();
            Files.writeString(file, "accessKey: %s%nsecretKey: %s%n"
                    .formatted(credentials.getAccessKey(), credentials.getSecretKey()));
        }
    }

    /** Some keep a client that they have shut down, so each run needs new ones. */
    private static void forgetCommands() throws IllegalAccessException {
        for (Field field : MQAdminStartup.class.getDeclaredFields()) {
            if (field.getType() == List.class) {
                field.setAccessible(true);
                ((List<?>) field.get(null)).clear();
            }
        }
    }

    private static PrintStream capturing(PrintStream otherwise) {
        return new PrintStream(new OutputStream() {
            @Override
            public void write(int octet) throws IOException {
                OutputStream captured = CAPTURE.get();
                (captured == null ? otherwise : captured).write(octet);
            }
        }, true, UTF_8);
    }
}
