package interop;

import static interop.Check.awaitEqual;
import static interop.Check.equal;
import static interop.Messages.numbered;

import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Members of a group share its queues, and hear of each other without waiting for a timer. */
final class RebalanceScenarios {
    private static final Set<Integer> ALL_QUEUES = Set.of(0, 1, 2, 3);

    /** The default strategy, remembering the queues of the topic that it last gave this member. */
    private static final class Share extends AllocateMessageQueueAveragely {
        private volatile Set<Integer> queueIds = Set.of();

        @Override
        public List<MessageQueue> allocate(
                String group, String member, List<MessageQueue> queues, List<String> members) {
            List<MessageQueue> share = super.allocate(group, member, queues, members);
            if (!queues.get(0).getTopic().startsWith("%RETRY%")) {
                queueIds = share.stream().map(MessageQueue::getQueueId).collect(Collectors.toSet());
            }
            return share;
        }

        void awaitPromptly(Set<Integer> expected, String what) throws Exception {
            awaitEqual(Check.PROMPTLY, expected, () -> queueIds, what);
        }
    }

    @Scenario
    static void joinAndLeave(Fixture f) throws Exception {
        f.createTopic(4);
        Inbox group = new Inbox();
        Share firstShare = new Share();
        f.newPushConsumer(consumer -> {
            consumer.setAllocateMessageQueueStrategy(firstShare);
            consumer.registerMessageListener(group.listener());
        });
        firstShare.awaitPromptly(ALL_QUEUES, "the only member's queues");

        Traffic traffic = Traffic.start(f);
        try (traffic) {
            Inbox second = new Inbox();
            Share secondShare = new Share();
            var joiner = f.newPushConsumer(consumer -> {
                consumer.setAllocateMessageQueueStrategy(secondShare);
                consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                    second.add(messages);
                    return group.listener().consumeMessage(messages, context);
                });
            });
            firstShare.awaitPromptly(Set.of(0, 1), "the first member's queues after the join");
            secondShare.awaitPromptly(Set.of(2, 3), "the second member's queues");
            awaitEqual(Set.of(2, 3),
                    () -> second.messages().stream().map(MessageExt::getQueueId)
                            .collect(Collectors.toSet()),
                    "the queues that the second member reads");

            joiner.shutdown();
            firstShare.awaitPromptly(ALL_QUEUES, "the first member's queues after the leave");
            traffic.awaitMore(20);
        }
        group.awaitAll(traffic.acknowledged());
    }

    /** Two ordered consumers both believe that the queue is theirs; the broker's lock decides. */
    @Scenario
    static void lockExcludesAndHandsOver(Fixture f) throws Exception {
        f.createTopic(1);
        Inbox holderInbox = new Inbox();
        var holder = greedyOrderedConsumer(f, holderInbox);
        f.send(List.of("first"));
        holderInbox.awaitExactly(List.of("first"));

        Inbox rivalInbox = new Inbox();
        greedyOrderedConsumer(f, rivalInbox);
        f.send(numbered("held", 10));
        f.awaitCommitted(11);
        equal(List.of(), rivalInbox.bodies(), "what the rival got while the queue was locked");

        holder.shutdown();
        f.send(numbered("handed", 10));
        // Sooner than the lease of 60 s would lapse, and later than a rebalance timer of 20 s.
        awaitEqual(Duration.ofSeconds(35), numbered("handed", 10), rivalInbox::bodies, "handed over");
    }

    private static DefaultMQPushConsumer greedyOrderedConsumer(Fixture f, Inbox inbox)
            throws Exception {
        return f.newPushConsumer(consumer -> {
            consumer.setAllocateMessageQueueStrategy(new AllocateMessageQueueAveragely() {
                @Override
                public List<MessageQueue> allocate(
                        String group, String member, List<MessageQueue> all, List<String> members) {
                    return all;
                }
            });
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                inbox.add(messages);
                return ConsumeOrderlyStatus.SUCCESS;
            });
        });
    }
}
