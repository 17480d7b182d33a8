import java.io.StringReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.filter.SqlFilter;
import org.apache.rocketmq.filter.expression.EvaluationContext;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;
import org.apache.rocketmq.filter.parser.SelectorParser;
import org.apache.rocketmq.filter.parser.SelectorParserConstants;
import org.apache.rocketmq.filter.parser.Token;
import org.apache.rocketmq.filter.parser.TokenMgrError;

/**
 * Says what Apache RocketMQ makes of SQL92 expressions, for {@code cargo xtask sql}.
 *
 * <p>The first file has a message a line, as {@code name=value} words. The second has an expression
 * a line. Values and expressions are UTF-8 in hex. For each expression this prints {@code invalid},
 * {@code partial} if RocketMQ ignores its end, or a letter for each message: T (true), F (false),
 * U (unknown) or X (an exception).
 */
public final class Oracle {
    private record Message(Map<String, Object> keyValues) implements EvaluationContext {
        @Override
        public Object get(String name) {
            return keyValues.get(name);
        }
    }

    public static void main(String[] files) throws Exception {
        List<Message> messages = new ArrayList<>();
        for (String line : Files.readAllLines(Path.of(files[0]))) {
            Map<String, Object> properties = new HashMap<>();
            for (String word : line.split(" ")) {
                String[] pair = word.split("=", 2);
                if (pair.length == 2) {
                    properties.put(pair[0], decode(pair[1]));
                }
            }
            messages.add(new Message(properties));
        }
        StringBuilder verdicts = new StringBuilder();
        for (String line : Files.readAllLines(Path.of(files[1]))) {
            verdicts.append(verdict(decode(line), messages)).append('\n');
        }
        System.out.print(verdicts);
    }

    private static String verdict(String text, List<Message> messages) throws Exception {
        Expression expression;
        try {
            expression = new SqlFilter().compile(text);
        } catch (MQFilterException refused) {
            return "invalid";
        }
        if (!isReadWhole(text)) {
            return "partial";
        }
        StringBuilder letters = new StringBuilder();
        for (Message message : messages) {
            try {
                Boolean truth = (Boolean) expression.evaluate(message);
                letters.append(truth == null ? 'U' : truth ? 'T' : 'F');
            } catch (RuntimeException thrown) {
                letters.append('X');
            }
        }
        return letters.toString();
    }

    /** Whether the parser leaves nothing over but perhaps a comment on the last line. */
    private static boolean isReadWhole(String text) throws Exception {
        SelectorParser parser = new SelectorParser(new StringReader(text));
        parser.JmsSelector();
        try {
            Token first = parser.getNextToken();
            Token second = parser.getNextToken();
            boolean isComment = (first.image + second.image).equals("--")
                && second.beginLine == first.beginLine
                && second.beginColumn == first.beginColumn + 1;
            return first.kind == SelectorParserConstants.EOF || isComment;
        } catch (TokenMgrError unreadable) {
            return false;
        }
    }

    private static String decode(String hex) {
        return new String(HexFormat.of().parseHex(hex), StandardCharsets.UTF_8);
    }
}
