// SQL92 filters, which only the broker applies.

package main

import (
	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func init() {
	shared("sql.push", sqlPush)
}

func sqlPush(f *fixture) {
	f.createTopic(1)
	for _, price := range []string{"5", "20", "unknown", "10", "30"} {
		message := f.message(price)
		message.WithProperty("price", price)
		f.send(message)
	}
	var received inbox
	// Ordered, so that whatever slips through arrives before the last match.
	client := must(rocketmq.NewPushConsumer(f.consumerOptions(f.group, []consumer.Option{consumer.WithConsumerOrder(true)})...))
	check(client.Subscribe(f.topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: "price > 10"}, received.accept))
	check(client.Start())
	f.shutdowns = append(f.shutdowns, client.Shutdown)
	received.awaitExactly("20", "30")
}
