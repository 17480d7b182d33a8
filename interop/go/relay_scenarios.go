// An operator's questions, which the broker passes on to a consumer, and resets of its offsets.

package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

func init() {
	shared("relay.consumer-status", relayConsumerStatus)
	shared("relay.running-info", relayRunningInfo)
	shared("relay.consume-directly", relayConsumeDirectly)
	shared("reset.back-while-online", resetBackWhileOnline)
}

func relayConsumerStatus(f *fixture) {
	_, clientID := consumeThree(f)
	await("the status has the client at offset 3", func() bool {
		status := call(consumerStatus, fields{"topic": f.topic, "group": f.group}).text()
		return strings.Contains(status, clientID) && strings.Contains(status, "}:3")
	})
}

func relayRunningInfo(f *fixture) {
	_, clientID := consumeThree(f)
	info := call(runningInfo, fields{"consumerGroup": f.group, "clientId": clientID, "jstackEnable": "false"}).text()
	that(strings.Contains(info, "mqTable") && strings.Contains(info, `"`+f.topic+`"`), "the topic is in %s", info)
}

func relayConsumeDirectly(f *fixture) {
	received, clientID := consumeThree(f)
	id := f.read(f.queue(0), 3)[1].OffsetMsgId
	result := call(consumeDirectly, fields{"consumerGroup": f.group, "clientId": clientID, "msgId": id, "topic": f.topic}).text()
	that(strings.Contains(result, "consumeResult"), "the client's result is in %s", result)
	received.awaitExactly("m-0", "m-1", "m-1", "m-2")
}

func resetBackWhileOnline(f *fixture) {
	received, _ := consumeThree(f)
	time.Sleep(20 * time.Millisecond) // Store times are in milliseconds.
	between := fmt.Sprint(time.Now().UnixMilli())
	time.Sleep(20 * time.Millisecond)
	f.sendTo(0, "new")
	received.awaitAll("new")

	call(resetOffset, fields{"topic": f.topic, "group": f.group, "timestamp": between, "isForce": "true"}).text()
	awaitEqual(patience, slices.Concat(numbered("m", 3), []string{"new", "new"}),
		func() []string { return sorted(received.bodies()) }, "received")
}

// consumeThree returns the inbox and client id of a consumer that has read the topic's three messages.
func consumeThree(f *fixture) (*inbox, string) {
	f.createTopic(1)
	f.sendTo(0, numbered("m", 3)...)
	received := f.consume()
	received.awaitAll(numbered("m", 3)...)
	var members struct{ ConnectionSet []struct{ ClientID string } }
	check(json.Unmarshal([]byte(call(consumerConnections, fields{"consumerGroup": f.group}).text()), &members))
	return received, members.ConnectionSet[0].ClientID
}
