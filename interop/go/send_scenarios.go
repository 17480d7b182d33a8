// Every way to send, and what of a message reaches its consumer.

package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func init() {
	shared("send.sync", sendSync)
	shared("send.async", sendAsync)
	shared("send.one-way", sendOneWay)
	shared("send.batch", sendBatch)
	shared("send.to-given-queue", sendToGivenQueue)
	shared("send.by-selector", sendBySelector)
	shared("send.compressed-zlib", sendCompressed)
	shared("send.without-wait", sendWithoutWait)
	shared("send.delay-levels", sendDelayLevels)
	shared("send.creates-topic", sendCreatesTopic)
	shared("send.fields-arrive-intact", sendFieldsArriveIntact)
	shared("send.ids-match", sendIDsMatch)
}

func sendSync(f *fixture) {
	f.createTopic(1)
	sent := numbered("m", 40)
	for i, body := range sent {
		result := f.send(f.message(body))
		equal(f.queue(0), result.MessageQueue, "queue")
		equal(int64(i), result.QueueOffset, "queue offset")
	}
	equal(sent, bodies(f.read(f.queue(0), len(sent))), "stored")
}

func sendAsync(f *fixture) {
	f.createTopic(1)
	type outcome struct {
		body   string
		result *primitive.SendResult
		err    error
	}
	sent := numbered("m", 50)
	outcomes := make(chan outcome, len(sent))
	for _, body := range sent {
		check(f.plain.SendAsync(f.ctx, func(_ context.Context, result *primitive.SendResult, err error) {
			outcomes <- outcome{body, result, err}
		}, f.message(body)))
	}
	awaitEqual(patience, len(sent), func() int { return len(outcomes) }, "callbacks")
	stored := bodies(f.read(f.queue(0), len(sent)))
	for range sent {
		o := <-outcomes
		check(o.err)
		equal(o.body, stored[o.result.QueueOffset], "the body at its offset")
	}
}

func sendOneWay(f *fixture) {
	f.createTopic(1)
	sent := numbered("m", 50)
	for _, body := range sent {
		check(f.plain.SendOneWay(f.ctx, f.message(body)))
	}
	equal(sorted(sent), sorted(bodies(f.read(f.queue(0), len(sent)))), "stored")
}

func sendBatch(f *fixture) {
	f.createTopic(1)
	f.sendTo(0, "before")
	sent := numbered("m", 20)
	result := f.send(each(sent, func(body string) *primitive.Message {
		return f.message(body).WithTag("tag " + body).WithKeys([]string{"key-" + body})
	})...)
	equal(1, result.QueueOffset, "the offset of the first entry")

	stored := f.read(f.queue(0), 21)[1:]
	equal(sent, bodies(stored), "bodies")
	for i, entry := range stored {
		equal("tag "+sent[i], entry.GetTags(), "tag")
		equal("key-"+sent[i], strings.TrimSpace(entry.GetKeys()), "key")
		equal(strings.Split(result.OffsetMsgID, ",")[i], entry.OffsetMsgId, "offset id")
	}
}

func sendToGivenQueue(f *fixture) {
	f.createTopic(4)
	f.sendTo(3, numbered("three", 3)...)
	f.sendTo(1, numbered("one", 2)...)
	equal(numbered("three", 3), bodies(f.read(f.queue(3), 3)), "queue 3")
	equal(numbered("one", 2), bodies(f.read(f.queue(1), 2)), "queue 1")
}

func sendBySelector(f *fixture) {
	f.createTopic(4)
	sender := f.newProducer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	var last *primitive.SendResult
	for _, body := range numbered("m", 8) {
		last = must(sender.SendSync(f.ctx, f.message(body).WithShardingKey("customer 7")))
	}
	stored := f.read(last.MessageQueue, 8)
	equal(numbered("m", 8), bodies(stored), "the key's queue")
	equal("customer 7", stored[0].GetShardingKey(), "sharding key")
}

func sendCompressed(f *fixture) {
	f.createTopic(1)
	text := strings.Join(numbered("word", 10_000), " ")
	f.sendTo(0, text)
	stored := f.read(f.queue(0), 1)[0]
	that(text == string(stored.Body), "the body comes back as it was sent")
	that(int(stored.StoreSize) < len(text)/2, "the body is stored compressed")
}

func sendWithoutWait(f *fixture) {
	f.createTopic(1)
	message := f.message("hasty")
	message.WithProperty(primitive.PropertyWaitStoreMsgOk, "false")
	f.send(message)
	equal([]string{"hasty"}, bodies(f.read(f.queue(0), 1)), "stored")
}

func sendDelayLevels(f *fixture) {
	f.createTopic(1)
	received := f.consume()
	f.sendTo(0, "at once")
	received.awaitExactly("at once")

	sent := time.Now()
	for _, level := range []int{18, 2, 1} {
		f.send(f.message(fmt.Sprint("level ", level)).WithDelayTimeLevel(level))
	}
	received.awaitExactly("at once", "level 1", "level 2")
	delays := map[string]time.Duration{"level 1": time.Second, "level 2": 5 * time.Second}
	for _, d := range received.deliveries()[1:] {
		// In whole milliseconds, as the broker counts.
		due := sent.Truncate(time.Millisecond).Add(delays[string(d.message.Body)])
		late := d.arrived.Sub(due)
		that(late >= 0 && late < promptly, "%s is neither early nor late: %v", d.message.Body, late)
		equal(f.topic, d.message.Topic, "topic")
	}
}

func sendCreatesTopic(f *fixture) {
	result := must(f.newProducer().SendSync(f.ctx, f.message("first")))
	f.awaitWritableQueues(f.topic, 4)
	equal([]string{"first"}, bodies(f.read(result.MessageQueue, 1)), "stored")
}

func sendFieldsArriveIntact(f *fixture) {
	f.createTopic(1)
	properties := map[string]string{"plain": "value", "ключ": "订单 🚀", "quoted": "a \"b\" \\ <c&d>,\n\te=f"}
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	message := f.message(string(everyByte)).WithTag("付款").WithKeys([]string{"k1", "clé"})
	message.Flag = -7
	for key, value := range properties {
		message.WithProperty(key, value)
	}
	before := time.Now().UnixMilli()
	f.send(message)
	after := time.Now().UnixMilli()

	stored := f.read(f.queue(0), 1)[0]
	equal(everyByte, stored.Body, "body")
	equal(f.topic, stored.Topic, "topic")
	equal("付款", stored.GetTags(), "tag")
	equal([]string{"k1", "clé"}, strings.Fields(stored.GetKeys()), "keys")
	equal(-7, stored.Flag, "flag")
	for key, value := range properties {
		equal(value, stored.GetProperty(key), key)
	}
	equal(int32(crc32.ChecksumIEEE(everyByte)&0x7FFFFFFF), stored.BodyCRC, "checksum")
	times := []int64{before, stored.BornTimestamp, stored.StoreTimestamp, after}
	that(slices.IsSorted(times), "before, born, stored and after are in order: %v", times)
}

func sendIDsMatch(f *fixture) {
	f.createTopic(1)
	results := each(numbered("m", 5), func(body string) *primitive.SendResult {
		return f.send(f.message(body))
	})
	for i, stored := range f.read(f.queue(0), 5) {
		equal(results[i].MsgID, stored.MsgId, "unique id")
		equal(results[i].OffsetMsgID, stored.OffsetMsgId, "offset id")
		equal(broker, stored.StoreHost, "store host")
	}
}
