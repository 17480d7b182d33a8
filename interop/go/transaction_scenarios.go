// Half messages, and the checks that settle those that their producer left undecided.

package main

import (
	"cmp"
	"slices"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func init() {
	shared("transaction.commit-and-rollback", transactionCommitAndRollback)
	shared("transaction.check-decides", transactionCheckDecides)
}

// greeting is a producer's first message, which is always rolled back.
const greeting = "hello"

// decider looks its answers up by body. What it does not find is unknown. It decides a message
// only once, because the Java broker stores a copy for each commit.
type decider struct {
	atOnce, whenChecked map[string]primitive.LocalTransactionState
	checks              inbox
}

func (d *decider) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	if string(message.Body) == greeting {
		return primitive.RollbackMessageState
	}
	return cmp.Or(d.atOnce[string(message.Body)], primitive.UnknowState)
}

func (d *decider) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	d.checks.add([]*primitive.MessageExt{message})
	defer delete(d.whenChecked, string(message.Body)) // The client makes one check at a time.
	return cmp.Or(d.whenChecked[string(message.Body)], primitive.UnknowState)
}

// The last message is checked after the others would have been.
func transactionCommitAndRollback(f *fixture) {
	d := &decider{
		atOnce: map[string]primitive.LocalTransactionState{
			"rolled back": primitive.RollbackMessageState,
			"committed":   primitive.CommitMessageState,
		},
		whenChecked: map[string]primitive.LocalTransactionState{"undecided": primitive.CommitMessageState},
	}
	sendInTransactions(f, d, "rolled back", "committed", "undecided")
	d.checks.awaitAll("undecided")
	equal([]string{"undecided"}, slices.Compact(d.checks.bodies()), "checked")
	equal([]string{"committed", "undecided"}, bodies(f.read(f.queue(0), 2)), "stored")
}

func transactionCheckDecides(f *fixture) {
	d := &decider{whenChecked: map[string]primitive.LocalTransactionState{
		"dropped": primitive.RollbackMessageState,
		"kept":    primitive.CommitMessageState,
	}}
	ids := sendInTransactions(f, d, "dropped", "kept")
	d.checks.awaitAll("dropped", "kept")
	for _, asked := range d.checks.deliveries() {
		equal(ids[string(asked.message.Body)], asked.message.TransactionId, "transaction id")
		equal(f.topic, asked.message.Topic, "the topic that the checker sees")
	}
	equal([]string{"kept"}, bodies(f.read(f.queue(0), 1)), "stored")
}

// sendInTransactions returns the unique id of each body.
func sendInTransactions(f *fixture, d *decider, bodies ...string) map[string]string {
	f.createTopic(1)
	client := must(rocketmq.NewTransactionProducer(d, f.producerOptions(producer.WithGroupName(f.topic+"_deciders"))...))
	check(client.Start())
	f.shutdowns = append(f.shutdowns, client.Shutdown)

	// Until it knows a producer, the Java broker uses up the checks on nobody.
	must(client.SendMessageInTransaction(f.ctx, f.message(greeting)))
	awaitProducer(f.topic + "_deciders")

	ids := map[string]string{}
	for _, body := range bodies {
		ids[body] = must(client.SendMessageInTransaction(f.ctx, f.message(body))).MsgID
	}
	return ids
}
