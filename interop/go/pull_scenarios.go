// The pull consumer: by offset, and by polling.

package main

import (
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func init() {
	shared("pull.outcomes", pullOutcomes)
	shared("pull.long-poll-wakes", pullLongPollWakes)
	shared("pull.poll", pullPoll)
}

func pullOutcomes(f *fixture) {
	f.createTopic(1)
	f.sendTo(0, numbered("m", 10)...)
	f.read(f.queue(0), 10)
	reader := f.newReader(f.group, f.topic)

	some := must(reader.PullFrom(f.ctx, f.queue(0), 3, 4))
	equal(numbered("m", 10)[3:7], bodies(some.GetMessageExts()), "four from 3")
	equal([]int64{7, 0, 10}, []int64{some.NextBeginOffset, some.MinOffset, some.MaxOffset},
		"next, minimum and maximum offsets")
	beyond := must(reader.PullFrom(f.ctx, f.queue(0), 99, 4))
	equal(primitive.PullOffsetIllegal, beyond.Status, "the status beyond the end")
	equal(10, beyond.NextBeginOffset, "the corrected offset")
}

func pullLongPollWakes(f *fixture) {
	f.createTopic(1)
	reader := f.newReader(f.group, f.topic)
	answer := make(chan string, 1)
	go func() {
		if result, err := reader.PullFrom(f.ctx, f.queue(0), 0, 32); err != nil {
			answer <- err.Error()
		} else {
			answer <- strings.Join(bodies(result.GetMessageExts()), ",")
		}
	}()
	time.Sleep(time.Second) // That nothing happens for a while is the claim.
	equal(0, len(answer), "answers to a parked pull")

	f.sendTo(0, "new")
	awaitEqual(3*time.Second, 1, func() int { return len(answer) }, "answers")
	equal("new", <-answer, "what woke the pull")
}

func pullPoll(f *fixture) {
	f.createTopic(4)
	f.spread(4, numbered("m", 40))
	poller := f.newPullConsumer(f.group, f.topic)
	var polled []string
	await("40 messages are polled", func() bool {
		request, err := poller.Poll(f.ctx, time.Second)
		if !consumer.IsNoNewMsgError(err) {
			check(err)
			polled = append(polled, bodies(request.GetMsgList())...)
			poller.ACK(f.ctx, request, consumer.ConsumeSuccess)
		}
		return len(polled) >= 40
	})
	equal(sorted(numbered("m", 40)), sorted(polled), "polled")
}
