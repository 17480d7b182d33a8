// The calls of the admin package.

package main

import (
	"slices"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func init() {
	shared("admin.topic-life-cycle", adminTopicLifeCycle)
}

func adminTopicLifeCycle(f *fixture) {
	client := f.newAdmin()
	listed := func() bool {
		return slices.Contains(must(client.FetchAllTopicList(f.ctx)).TopicList, f.topic)
	}
	that(!listed(), "the topic is not listed yet")
	f.createTopic(2)
	that(listed(), "the topic is listed")
	f.createTopic(3)
	equal([]*primitive.MessageQueue{f.queue(0), f.queue(1), f.queue(2)},
		must(f.newAdmin().FetchPublishMessageQueues(f.ctx, f.topic)), "queues")

	// A registration that was already on its way may bring the route back once.
	await("the deleted topic is not listed", func() bool {
		check(client.DeleteTopic(f.ctx, admin.WithTopicDelete(f.topic), admin.WithBrokerAddrDelete(broker)))
		return !listed()
	})
}
