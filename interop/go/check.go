// Assertions, and waits that end at a deadline. Each fails its scenario by panicking.

package main

import (
	"fmt"
	"reflect"
	"strings"
	"time"
)

const (
	// patience covers the client's slowest timers in a row: a lost pull, then routes or a
	// heartbeat (30 s each), then a rebalance (20 s).
	patience = 100 * time.Second
	// promptly is well short of the timers that would hide a missing wake-up: 20 s and more.
	promptly     = 8 * time.Second
	pollInterval = 50 * time.Millisecond
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func that(holds bool, claim string, args ...any) {
	if !holds {
		panic("not true: " + fmt.Sprintf(claim, args...))
	}
}

func equal[T any](expected, actual T, what string) {
	if !reflect.DeepEqual(expected, actual) {
		panic(fmt.Sprintf("%s: expected %v, got %v", what, expected, actual))
	}
}

// awaitEqual polls until the value is as expected.
func awaitEqual[T any](limit time.Duration, expected T, actual func() T, what string) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(pollInterval) {
		if reflect.DeepEqual(expected, actual()) {
			return
		}
	}
	equal(expected, actual(), fmt.Sprintf("%s after %v", what, limit))
}

func await(claim string, holds func() bool) {
	awaitEqual(patience, true, holds, claim)
}

// refused checks a failed send's response code, which the client exposes only as text.
func refused(code int, err error, what string) {
	that(err != nil && strings.HasPrefix(err.Error(), fmt.Sprintf("CODE: %d,", code)),
		"%s is refused with code %d; the error is %v", what, code, err)
}
