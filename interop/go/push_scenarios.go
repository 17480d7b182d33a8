// The push consumer in each of its modes.

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func init() {
	shared("push.concurrent", pushConcurrent)
	shared("push.ordered", pushOrdered)
	shared("push.broadcast", pushBroadcast)
	shared("push.tag-filter", pushTagFilter)
	shared("push.namespaces", pushNamespaces)
}

func pushConcurrent(f *fixture) {
	f.createTopic(4)
	sent := numbered("m", 200)
	f.spread(4, sent[:100])
	received := f.consume()
	f.spread(4, sent[100:])
	received.awaitExactly(sent...)
}

func pushOrdered(f *fixture) {
	f.createTopic(3)
	for id := range 3 {
		f.sendTo(id, numbered(fmt.Sprint("q", id), 50)...)
	}
	received := f.consume(consumer.WithConsumerOrder(true))
	awaitEqual(patience, 150, func() int { return len(received.bodies()) }, "deliveries")
	for _, queue := range []string{"q0", "q1", "q2"} {
		ofOthers := func(body string) bool { return !strings.HasPrefix(body, queue) }
		equal(numbered(queue, 50), slices.DeleteFunc(received.bodies(), ofOthers), "the order of "+queue)
	}
}

func pushBroadcast(f *fixture) {
	f.createTopic(4)
	first := f.consume(consumer.WithConsumerModel(consumer.BroadCasting))
	second := f.consume(consumer.WithConsumerModel(consumer.BroadCasting))
	f.spread(4, numbered("m", 40))
	first.awaitExactly(numbered("m", 40)...)
	second.awaitExactly(numbered("m", 40)...)
}

func pushTagFilter(f *fixture) {
	f.createTopic(1)
	// "Aa" and "BB" have the same Java hash code.
	for _, tag := range []string{"Aa", "BB", "", "red", "Aa", "green", "blue"} {
		f.send(f.message("tag " + tag).WithTag(tag))
	}
	received := &inbox{}
	f.newPushConsumer("Aa || blue", received.accept)
	received.awaitExactly("tag Aa", "tag Aa", "tag blue")
}

func pushNamespaces(f *fixture) {
	inboxes := map[string]*inbox{}
	for _, namespace := range []string{"east", "west"} {
		f.putTopic(namespace+"%"+f.topic, 1, permRead|permWrite)
		must(f.newProducer(producer.WithNamespace(namespace)).SendSync(f.ctx, f.message(namespace)))
		inboxes[namespace] = f.consume(consumer.WithNamespace(namespace))
	}
	for namespace, received := range inboxes {
		received.awaitExactly(namespace)
	}
}
