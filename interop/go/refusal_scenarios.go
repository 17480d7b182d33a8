// What a server turns down, and with which code.

package main

import (
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func init() {
	shared("refusal.oversized-body", refusalOversizedBody)
	shared("refusal.system-topic", refusalSystemTopic)
	shared("refusal.illegal-topic-name", refusalIllegalTopicName)
	shared("refusal.read-only-topic", refusalReadOnlyTopic)
}

func refusalOversizedBody(f *fixture) {
	f.createTopic(1)
	unchecked := f.newProducer(producer.WithCompressMsgBodyOverHowmuch(1 << 30))
	_, err := unchecked.SendSync(f.ctx, f.message(strings.Repeat("x", 4<<20+1)))
	refused(13, err, "a body over 4 MiB")
	f.sendTo(0, "next")
	equal([]string{"next"}, bodies(f.read(f.queue(0), 1)), "stored")
}

func refusalSystemTopic(f *fixture) {
	_, err := f.newProducer().SendSync(f.ctx, primitive.NewMessage("SCHEDULE_TOPIC_XXXX", []byte("forged")))
	refused(16, err, "a send to a system topic")
}

func refusalIllegalTopicName(f *fixture) {
	_, err := f.newProducer().SendSync(f.ctx, primitive.NewMessage("no/slashes", []byte("lost")))
	refused(29, err, "a send to a topic with an illegal name")
}

func refusalReadOnlyTopic(f *fixture) {
	f.createTopic(1)
	f.sendTo(0, "kept")
	f.putTopic(f.topic, 1, permRead)
	_, err := f.newProducer().SendSync(f.ctx, f.message("late"))
	that(err != nil && strings.Contains(err.Error(), "route info not found"),
		"a send finds no writable queue; the error is %v", err)
	equal([]string{"kept"}, bodies(f.read(f.queue(0), 1)), "stored")
}
