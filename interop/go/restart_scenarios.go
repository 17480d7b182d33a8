// The server goes down and comes back in mid-run, under clients that keep running.

package main

func init() {
	alone("restart.after-sigterm", restartAfterSigterm)
	alone("restart.after-kill", restartAfterKill)
}

func restartAfterSigterm(f *fixture) {
	restartUnderLoad(f, "stop")
}

func restartAfterKill(f *fixture) {
	restartUnderLoad(f, "kill")
}

func restartUnderLoad(f *fixture, ending string) {
	f.createTopic(2)
	received := f.consume()
	traffic := startTraffic(f)
	traffic.awaitMore(50)
	received.awaitAll(traffic.acknowledged()...)
	server(ending)
	server("start")
	traffic.awaitMore(50)
	traffic.stop()
	received.awaitAll(traffic.acknowledged()...)

	// The consumer saw much of it before the restart, so ask the store too.
	reader := f.newReader(f.topic+"_readers", f.topic)
	for body, receipt := range traffic.receipts() {
		stored := must(reader.PullFrom(f.ctx, receipt.MessageQueue, receipt.QueueOffset, 1)).GetMessageExts()
		equal([]string{body}, bodies(stored), "the body at its acknowledged offset")
		equal(receipt.OffsetMsgID, stored[0].OffsetMsgId, "its offset id")
	}
}
