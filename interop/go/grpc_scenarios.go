// The gRPC SDK, with the remoting client as its peer.

package main

import (
	"slices"
	"strings"
	"time"

	sdk "github.com/apache/rocketmq-clients/golang/v5"
)

func init() {
	overGrpc("simple.fields-intact", grpcFieldsIntact)
	overGrpc("simple.change-invisibility", grpcChangeInvisibility)
	overGrpc("listener.many", grpcListenerMany)
	overGrpc("listener.retries", grpcListenerRetries)
	overGrpc("listener.ordered", grpcListenerOrdered)
	overGrpc("kind.timer-and-recall", grpcTimerAndRecall)
	overGrpc("kind.transactions", grpcTransactions)
	overGrpc("crossing.compressed-from-remoting", grpcCompressedFromRemoting)
	onKerolox("difference.no-admin-step", grpcNoAdminStep, false)
	// This SDK takes up to five minutes to send its settings again, which Apache RocketMQ waits for.
	onKerolox("difference.resume-after-sigterm-and-kill", grpcResume, true)
}

func grpcFieldsIntact(f *fixture) {
	f.createTypedTopic("NORMAL")
	producer := f.grpcProducer()
	must(producer.Send(f.ctx, f.grpcMessage("without the tag")))
	message := f.grpcMessage("订单 42")
	message.SetTag("paid")
	message.SetKeys("k1", "k2")
	message.AddProperty("名", "值")
	receipt := must(producer.Send(f.ctx, message))[0]

	view := f.take(f.simpleConsumer("paid"))
	equal([]string{"订单 42", receipt.MessageID, "paid"},
		[]string{string(view.GetBody()), view.GetMessageId(), *view.GetTag()}, "body, id and tag")
	equal([]string{"k1", "k2"}, view.GetKeys(), "the keys")
	equal(map[string]string{"名": "值"}, view.GetProperties(), "the properties")

	read := f.read(f.queue(0), 2)[1]
	equal([]string{"订单 42", receipt.MessageID, "paid", "k1 k2", "值"},
		[]string{string(read.Body), read.MsgId, read.GetTags(), read.GetKeys(), read.GetProperty("名")}, "over remoting")
}

func grpcChangeInvisibility(f *fixture) {
	f.createTypedTopic("NORMAL")
	must(f.grpcProducer().Send(f.ctx, f.grpcMessage("again")))
	consumer := f.simpleConsumer("*")
	check(consumer.ChangeInvisibleDuration(f.hold(consumer), time.Second))
	changed := time.Now()
	equal(2, f.take(consumer).GetDeliveryAttempt(), "the attempt")
	that(time.Since(changed) < 50*time.Second, "it came before its first lease was over")
}

func grpcListenerMany(f *fixture) {
	f.createTypedTopic("NORMAL")
	seen, producer, sent := f.listen(nil), f.grpcProducer(), numbered("m", 200)
	for _, body := range sent {
		must(producer.Send(f.ctx, f.grpcMessage(body)))
	}
	awaitEqual(patience, sorted(sent), func() []string { return sorted(seen()) }, "received")
}

func grpcListenerRetries(f *fixture) {
	f.createTypedTopic("NORMAL")
	must(f.grpcProducer().Send(f.ctx, f.grpcMessage("twice")))
	seen := f.listen(func(view *sdk.MessageView) bool { return view.GetDeliveryAttempt() == 2 })
	awaitEqual(50*time.Second, []string{"twice", "twice"}, seen, "the deliveries")
}

func grpcListenerOrdered(f *fixture) {
	f.createTypedTopic("FIFO")
	seen, producer, sent := f.listen(nil), f.grpcProducer(), numbered("m", 100)
	for _, body := range sent {
		message := f.grpcMessage(body)
		message.SetMessageGroup("a")
		must(producer.Send(f.ctx, message))
	}
	awaitEqual(patience, sent, seen, "received")
}

func grpcTimerAndRecall(f *fixture) {
	f.createTypedTopic("DELAY")
	producer, consumer := f.grpcProducer(), f.simpleConsumer("*")
	// A whole second, which is the Java broker's precision.
	due := time.Now().Add(8 * time.Second).Truncate(time.Second)
	recalled, kept := f.grpcMessage("recalled"), f.grpcMessage("kept")
	recalled.SetDelayTimestamp(due.Add(-time.Second))
	kept.SetDelayTimestamp(due)
	receipt := must(producer.Send(f.ctx, recalled))[0]
	equal(receipt.MessageID, must(producer.Recall(f.ctx, f.topic, receipt.RecallHandle)), "the recalled id")
	must(producer.Send(f.ctx, kept))

	view := f.take(consumer)
	that(time.Until(due) <= time.Second, "it is not early")
	equal("kept", string(view.GetBody()), "the body")
	that(view.GetDeliveryTimestamp().Equal(due), "%v is the time of delivery", view.GetDeliveryTimestamp())
}

func grpcTransactions(f *fixture) {
	f.createTypedTopic("TRANSACTION")
	checker := func(view *sdk.MessageView) sdk.TransactionResolution {
		if string(view.GetBody()) == "checked in" {
			return sdk.COMMIT
		}
		return sdk.UNKNOWN
	}
	producer := f.grpcProducer(sdk.WithTransactionChecker(&sdk.TransactionChecker{Check: checker}))
	begin := func(body string) sdk.Transaction {
		transaction := producer.BeginTransaction()
		must(producer.SendWithTransaction(f.ctx, f.grpcMessage(body), transaction))
		return transaction
	}
	check(begin("rolled back").RollBack())
	check(begin("committed").Commit())
	begin("checked in")
	seen := f.listen(nil)
	awaitEqual(patience, []string{"checked in", "committed"}, func() []string { return sorted(seen()) }, "received")
}

func grpcCompressedFromRemoting(f *fixture) {
	f.createTypedTopic("NORMAL")
	text := strings.Join(numbered("word", 10_000), " ")
	id := f.send(f.message(text)).MsgID
	view := f.take(f.simpleConsumer("*"))
	that(string(view.GetBody()) == text, "the body is intact")
	equal(id, view.GetMessageId(), "the id")
}

func grpcNoAdminStep(f *fixture) {
	consumer := f.simpleConsumer("*")
	must(f.grpcProducer().Send(f.ctx, f.grpcMessage("first")))
	equal("first", string(f.take(consumer).GetBody()), "the body")
}

func grpcResume(f *fixture) {
	seen, producer := f.listen(nil), f.grpcProducer()
	for _, ending := range []string{"stop", "kill"} {
		server(ending)
		server("start")
		await("a send succeeds", func() bool {
			_, err := producer.Send(f.ctx, f.grpcMessage(ending))
			return err == nil
		})
		await("the message has come", func() bool { return slices.Contains(seen(), ending) })
	}
	await("the consumer is listed", func() bool { return call(consumerConnections, fields{"consumerGroup": f.group}).Code == 0 })
}
