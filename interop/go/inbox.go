// Bodies that a scenario can tell apart, and the record of what a push consumer was handed.

package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// numbered returns prefix-0, prefix-1 and so on.
func numbered(prefix string, count int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return all
}

func each[T, U any](items []T, part func(T) U) []U {
	var parts []U
	for _, item := range items {
		parts = append(parts, part(item))
	}
	return parts
}

func bodies(messages []*primitive.MessageExt) []string {
	return each(messages, func(m *primitive.MessageExt) string { return string(m.Body) })
}

func sorted(bodies []string) []string {
	return slices.Sorted(slices.Values(bodies))
}

// The count is copied because an ordered consumer raises it in the message itself.
type delivery struct {
	message        *primitive.MessageExt
	reconsumeTimes int32
	arrived        time.Time
}

type inbox struct {
	lock      sync.Mutex
	delivered []delivery
}

// accept is a listener that takes everything into the inbox.
func (in *inbox) accept(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.add(messages)
	return consumer.ConsumeSuccess, nil
}

func (in *inbox) add(messages []*primitive.MessageExt) {
	in.lock.Lock()
	defer in.lock.Unlock()
	for _, message := range messages {
		in.delivered = append(in.delivered, delivery{message, message.ReconsumeTimes, time.Now()})
	}
}

// deliveries are in the order of arrival.
func (in *inbox) deliveries() []delivery {
	in.lock.Lock()
	defer in.lock.Unlock()
	return slices.Clone(in.delivered)
}

func (in *inbox) bodies() []string {
	return each(in.deliveries(), func(d delivery) string { return string(d.message.Body) })
}

func (in *inbox) reconsumeTimes() []int32 {
	return each(in.deliveries(), func(d delivery) int32 { return d.reconsumeTimes })
}

// awaitAll waits until each of the bodies has come at least once.
func (in *inbox) awaitAll(expected ...string) {
	awaitEqual(patience, nil, func() (missing []string) {
		arrived := sorted(in.bodies())
		for _, body := range expected {
			if _, found := slices.BinarySearch(arrived, body); !found && len(missing) < 10 {
				missing = append(missing, body)
			}
		}
		return missing
	}, "the first missing messages")
}

// awaitExactly waits for the bodies, in any order, and checks that nothing else came, and none twice.
func (in *inbox) awaitExactly(expected ...string) {
	in.awaitAll(expected...)
	equal(sorted(expected), sorted(in.bodies()), "received")
}
