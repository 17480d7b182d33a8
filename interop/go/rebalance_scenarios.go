// Members of a group share its queues, and hear of each other without waiting for a timer.

package main

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func init() {
	shared("rebalance.join-and-leave", rebalanceJoinAndLeave)
}

// share is the default strategy, remembering the queues of the topic that it last gave a member.
type share struct{ queueIDs atomic.Value }

func (s *share) allocate(group, member string, queues []*primitive.MessageQueue, members []string) []*primitive.MessageQueue {
	given := consumer.AllocateByAveragely(group, member, queues, members)
	if len(queues) > 0 && !strings.HasPrefix(queues[0].Topic, "%RETRY%") {
		s.queueIDs.Store(each(given, func(queue *primitive.MessageQueue) int { return queue.QueueId }))
	}
	return given
}

func (s *share) awaitPromptly(what string, expected ...int) {
	awaitEqual[any](promptly, expected, s.queueIDs.Load, what)
}

func rebalanceJoinAndLeave(f *fixture) {
	f.createTopic(4)
	var group, second inbox
	var firstShare, secondShare share
	f.newPushConsumer("*", group.accept, consumer.WithStrategy(firstShare.allocate))
	firstShare.awaitPromptly("the only member's queues", 0, 1, 2, 3)

	traffic := startTraffic(f)
	joiner := f.newPushConsumer("*", func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		second.add(messages)
		return group.accept(ctx, messages...)
	}, consumer.WithStrategy(secondShare.allocate))
	firstShare.awaitPromptly("the first member's queues after the join", 0, 1)
	secondShare.awaitPromptly("the second member's queues", 2, 3)
	awaitEqual(patience, []int{2, 3}, func() []int {
		ids := each(second.deliveries(), func(d delivery) int { return d.message.Queue.QueueId })
		slices.Sort(ids)
		return slices.Compact(ids)
	}, "the queues that the second member reads")

	// The client repeats its heartbeat a second after it starts. Leave well clear of that: the
	// Java broker keeps a member whose heartbeat it handles after the connection has closed.
	traffic.awaitMore(150)
	// This client does not unregister: the broker has only the closed connection to go by.
	check(joiner.Shutdown())
	firstShare.awaitPromptly("the first member's queues after the leave", 0, 1, 2, 3)
	traffic.awaitMore(20)
	traffic.stop()
	group.awaitAll(traffic.acknowledged()...)
}
