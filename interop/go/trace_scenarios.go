// The traces that the client writes to the default trace topic.

package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func init() {
	shared("trace.send", traceSend)
}

func traceSend(f *fixture) {
	f.createTopic(1)
	traced := f.newProducer(producer.WithTrace(&primitive.TraceConfig{NamesrvAddrs: []string{nameServer}}))
	sent := must(traced.SendSync(f.ctx, f.message("traced")))
	await("the send's trace is found by its id", func() bool {
		found := call(queryByKey, fields{"topic": "RMQ_SYS_TRACE_TOPIC", "key": sent.MsgID, "maxNum": "32",
			"beginTimestamp": "0", "endTimestamp": fmt.Sprint(math.MaxInt64)})
		traces := strings.Join(bodies(primitive.DecodeMessage(found.body)), "")
		return strings.Contains(traces, "Pub\x01") && strings.Contains(traces, sent.MsgID)
	})
}
