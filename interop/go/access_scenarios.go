// Signed requests of both clients, on a server that has the accounts of interop/plain_acl.yml.

package main

import (
	"os"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	sdk "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
)

// These run in place of the others if this is set.
var guarded = os.Getenv("GUARDED") != ""

var (
	application = primitive.Credentials{AccessKey: "application", SecretKey: "012345678"}
	impostor    = primitive.Credentials{AccessKey: "application", SecretKey: "wrong"}
)

func guardedScenarios() []scenario {
	if grpcEndpoint != "" {
		return []scenario{{"signed.the-policy-holds", signedPolicyHolds, false}}
	}
	return []scenario{{"access.the-policy-holds", accessPolicyHolds, false}}
}

func accessPolicyHolds(f *fixture) {
	as := func(user primitive.Credentials, topic string) error {
		sender := f.newProducer(producer.WithCredentials(user), producer.WithRetry(0))
		_, err := sender.SendSync(f.ctx, primitive.NewMessage(topic, []byte(user.SecretKey)))
		return err
	}
	refused(16, as(primitive.Credentials{}, f.topic), "an unsigned send")
	refused(16, as(impostor, f.topic), "a send under a wrong password")
	refused(16, as(application, "readable"), "a send to a topic that may only be read")
	check(as(application, f.topic))
	f.consume(consumer.WithCredentials(application)).awaitExactly(application.SecretKey)
}

func signedPolicyHolds(f *fixture) {
	as := func(user primitive.Credentials, group string) *sdk.Config {
		signer := &credentials.SessionCredentials{AccessKey: user.AccessKey, AccessSecret: user.SecretKey}
		return &sdk.Config{Endpoint: grpcEndpoint, ConsumerGroup: group, Credentials: signer}
	}
	unauthorized := func(err error, what string) {
		that(err != nil && strings.Contains(err.Error(), "UNAUTHORIZED"), "%s is refused; the error is %v", what, err)
	}
	unauthorized(must(sdk.NewProducer(as(impostor, ""), sdk.WithTopics(f.topic))).Start(), "a wrong password")

	subscriptions := map[string]*sdk.FilterExpression{f.topic: sdk.SUB_ALL}
	receiver := start(f, must(sdk.NewSimpleConsumer(as(application, f.group),
		sdk.WithSimpleAwaitDuration(5*time.Second), sdk.WithSimpleSubscriptionExpressions(subscriptions))))
	sender := start(f, must(sdk.NewProducer(as(application, ""), sdk.WithTopics(f.topic))))
	must(sender.Send(f.ctx, f.grpcMessage("m")))
	equal("m", string(f.take(receiver).GetBody()), "received")
	_, err := sender.Send(f.ctx, &sdk.Message{Topic: "closed", Body: []byte("m")})
	unauthorized(err, "a send to a closed topic")
}
