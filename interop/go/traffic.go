// A steady stream of numbered sends in the background, through whatever befalls the server.

package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const trafficPause = 20 * time.Millisecond

type traffic struct {
	// stop ends the stream and waits for the send in flight.
	stop func()

	lock  sync.Mutex
	acked map[string]*primitive.SendResult
}

func startTraffic(f *fixture) *traffic {
	sender := f.newProducer()
	running, cancel := context.WithCancel(f.ctx)
	ended := make(chan struct{})
	t := &traffic{stop: func() { cancel(); <-ended }, acked: map[string]*primitive.SendResult{}}
	go func() {
		defer close(ended)
		for i := 0; running.Err() == nil; i++ {
			body := fmt.Sprintf("m-%d", i)
			// A failed send may or may not be stored; nothing is promised about it.
			result, err := sender.SendSync(f.ctx, f.message(body))
			if err == nil && result.Status == primitive.SendOK {
				t.lock.Lock()
				t.acked[body] = result
				t.lock.Unlock()
			}
			time.Sleep(trafficPause)
		}
	}()
	return t
}

// receipts are the acknowledged bodies, each with its receipt.
func (t *traffic) receipts() map[string]*primitive.SendResult {
	t.lock.Lock()
	defer t.lock.Unlock()
	return maps.Clone(t.acked)
}

func (t *traffic) acknowledged() []string {
	return slices.Collect(maps.Keys(t.receipts()))
}

// awaitMore waits for count further acknowledgements.
func (t *traffic) awaitMore(count int) {
	goal := len(t.receipts()) + count
	await("more sends are acknowledged", func() bool { return len(t.receipts()) >= goal })
}
