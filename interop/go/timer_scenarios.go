// Delivery at a chosen time. The properties are set by name, as the client has no setters.

package main

import (
	"fmt"
	"time"
)

func init() {
	shared("timer.three-forms", timerThreeForms)
	shared("timer.limit", timerLimit)
}

func timerThreeForms(f *fixture) {
	f.createTopic(1)
	due := time.Now().Add(3 * time.Second).UnixMilli()
	for property, value := range map[string]int64{"TIMER_DELAY_SEC": 3, "TIMER_DELAY_MS": 3000, "TIMER_DELIVER_MS": due} {
		message := f.message(property)
		message.WithProperty(property, fmt.Sprint(value))
		f.send(message)
	}
	stored := f.read(f.queue(0), 3)
	equal([]string{"TIMER_DELAY_MS", "TIMER_DELAY_SEC", "TIMER_DELIVER_MS"}, sorted(bodies(stored)), "stored")
	for _, message := range stored {
		late := time.Duration(message.StoreTimestamp-due) * time.Millisecond
		that(late >= 0 && late < promptly, "%s is on time: %v late", message.Body, late)
	}
}

func timerLimit(f *fixture) {
	f.createTopic(1)
	message := f.message("beyond")
	message.WithProperty("TIMER_DELAY_SEC", fmt.Sprint(41*24*60*60))
	_, err := f.plain.SendSync(f.ctx, message)
	refused(13, err, "a delay of 41 days")
}
