// Where a group starts and resumes.

package main

import (
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func init() {
	shared("offset.from-first", offsetFromFirst)
	shared("offset.from-last-reads-young-queues", offsetFromLast)
	shared("offset.from-timestamp-reads-young-queues", offsetFromTimestamp)
	shared("offset.resume-after-consumer-restart", offsetResume)
}

func offsetFromFirst(f *fixture) {
	f.createTopic(2)
	f.spread(2, numbered("m", 10))
	f.consume().awaitExactly(numbered("m", 10)...)
}

// A broker answers "offset 0" for a young queue, so the client's policy never applies.
func offsetFromLast(f *fixture) {
	f.createTopic(1)
	f.sendTo(0, numbered("m", 10)...)
	f.read(f.queue(0), 10)
	received := f.consume(consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset))
	received.awaitExactly(numbered("m", 10)...)
}

// For the same reason, a timestamp after a young queue's messages does not skip them.
func offsetFromTimestamp(f *fixture) {
	f.createTopic(1)
	f.sendTo(0, numbered("m", 10)...)
	f.read(f.queue(0), 10)
	afterAll := time.Now().UTC().Add(2 * time.Second).Format("20060102150405")
	received := f.consume(consumer.WithConsumeFromWhere(consumer.ConsumeFromTimestamp),
		consumer.WithConsumeTimestamp(afterAll))
	received.awaitExactly(numbered("m", 10)...)
}

func offsetResume(f *fixture) {
	f.createTopic(1)
	f.sendTo(0, numbered("old", 20)...)
	received := &inbox{}
	first := f.newPushConsumer("*", received.accept)
	received.awaitExactly(numbered("old", 20)...)
	// A reader remembers the first offset that it is told, so each look takes a new one,
	// and the looks are spaced out.
	awaitEqual(patience, 20, func() int64 {
		time.Sleep(time.Second)
		witness := f.newReader(f.group, f.topic)
		defer witness.Shutdown()
		return must(witness.CurrentOffset(f.queue(0)))
	}, "the committed offset")
	check(first.Shutdown())

	f.sendTo(0, numbered("new", 10)...)
	f.consume().awaitExactly(numbered("new", 10)...)
}
