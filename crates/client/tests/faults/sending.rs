//! Sends that are refused, lost, slow or dropped.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kerolox_client::{Error, Message};
use kerolox_remoting::request::{ROUTE, SEND_SHORT as SEND};
use kerolox_remoting::{Frame, status};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::Instant;

use crate::fake::{Answer, Fake, TOPIC, message, sent, settle, until};

fn refusal(code: i32) -> Answer {
    Answer::With(Frame::new(code).with_remark("no\n\x1B[2J"))
}

/// Two brokers. The first is the name server too.
async fn pair() -> (Fake, Fake) {
    let (first, second) = (Fake::start().await, Fake::start().await);
    first.state.lock().brokers.push(second.address);
    (first, second)
}

#[tokio::test]
async fn what_is_illegal_never_leaves() {
    let fake = Fake::start().await;
    let client = fake.client().await;
    let probes = fake.count(ROUTE);
    for (group, message) in [
        ("g", Message::new("a b", "body")),
        ("g", Message::new(TOPIC, "")),
        ("g", Message::new(TOPIC, vec![0; (4 << 20) + 1])),
        ("g", message().property("DELAY", "1")),
        ("a b", message()),
    ] {
        let outcome = client.producer(group).send(message).await;
        assert!(matches!(outcome, Err(Error::Invalid { .. })), "{outcome:?}");
    }
    assert_eq!((fake.count(ROUTE), fake.count(SEND)), (probes, 0));
}

#[tokio::test]
async fn each_refusal_has_its_error_and_its_number_of_attempts() {
    let fake = Fake::start().await;
    let producer = fake.client().await.producer("g").timeout(Duration::from_secs(20));
    for (code, attempts, expected) in [
        (status::ILLEGAL_MESSAGE, 1, r"refused the request: no\n\u{1b}[2J (code 13)"),
        (status::UNAVAILABLE, 3, "(code 14)"),
        (status::NO_PERMISSION, 3, "no permission"),
        (status::SYSTEM_ERROR, 3, "may or may not have stored"),
        // Success, without a word of where the message lies.
        (status::SUCCESS, 3, "may or may not have stored"),
    ] {
        let before = fake.count(SEND);
        fake.on(SEND, move |_| refusal(code));
        let error = producer.send(message()).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(fake.count(SEND) - before, attempts, "{error}");
    }
    let elsewhere = producer.send(Message::new("other", "body")).await;
    assert!(matches!(elsewhere, Err(Error::NoRoute { .. })), "{elsewhere:?}");
}

#[tokio::test]
async fn a_retry_goes_to_the_other_broker_and_later_sends_keep_away() {
    let (bad, good) = pair().await;
    bad.on(SEND, |_| refusal(status::UNAVAILABLE));
    let producer = bad.client().await.producer("g").retries(1);
    for _ in 0..10 {
        assert_eq!(producer.send(message()).await.unwrap().queue().broker(), "b1");
    }
    assert_eq!((bad.count(SEND), good.count(SEND)), (1, 10));
}

#[tokio::test]
async fn a_retry_keeps_to_the_queue_of_its_sharding_key() {
    let (first, second) = pair().await;
    first.next(SEND, [refusal(status::UNAVAILABLE)]);
    first.client().await.producer("g").send(message().sharding_key("b")).await.unwrap();
    assert_eq!((first.count(SEND), second.count(SEND)), (2, 0));
}

#[tokio::test]
async fn a_routing_error_has_the_route_read_again() {
    let (old, new) = (Fake::start().await, Fake::start().await);
    let producer = old.client().await.producer("g");
    producer.send(message()).await.unwrap();
    settle().await;
    old.on(SEND, |_| refusal(status::NO_TOPIC));
    old.state.lock().brokers = vec![new.address];
    producer.send(message()).await.unwrap();
    assert_eq!(new.count(SEND), 1);
}

#[tokio::test]
async fn a_write_that_is_not_durable_is_an_error_and_retried_only_by_choice() {
    let fake = Fake::start().await;
    let producer = fake.client().await.producer("g");
    for code in [status::FLUSH_TIMEOUT, status::NO_REPLICA, status::REPLICA_TIMEOUT] {
        fake.on(SEND, move |request| Answer::With(sent(code, request)));
        let outcome = producer.send(message().id("mine")).await;
        assert!(
            matches!(outcome, Err(Error::NotDurable { receipt, .. }) if receipt.id() == "mine")
        );
    }
    assert_eq!(fake.count(SEND), 3);

    fake.next(SEND, [Answer::With(sent(status::FLUSH_TIMEOUT, &fake.requests(SEND)[0]))]);
    producer.retry_not_durable(true).send(message()).await.unwrap();
    assert_eq!(fake.count(SEND), 5);
}

#[tokio::test]
async fn silence_is_an_unknown_outcome_within_one_deadline() {
    let fake = Fake::start().await;
    let producer = fake.client().await.producer("g").max_in_flight(1).retries(100);
    producer.send(message()).await.unwrap();
    fake.on(SEND, |_| Answer::Never);
    let (patient, began) = (producer.clone().timeout(Duration::from_millis(600)), Instant::now());
    let hasty = producer.timeout(Duration::from_millis(50));
    let (left, waited) = tokio::join!(biased; patient.send(message()), hasty.send(message()));
    assert!(matches!(left, Err(Error::OutcomeUnknown { .. })), "{left:?}");
    assert!(matches!(waited, Err(Error::Timeout { .. })), "{waited:?}");
    assert!(began.elapsed() < Duration::from_secs(10));
    assert_eq!(fake.count(SEND), 2);
}

#[tokio::test]
async fn a_broker_that_hangs_up_or_babbles_leaves_the_outcome_unknown() {
    for babble in [&b""[..], b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\0\0\0\x08\0\0\0\x04{{{{"] {
        let (fake, broker) = (Fake::start().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
        fake.state.lock().brokers = vec![broker.local_addr().unwrap()];
        let producer = fake.client().await.producer("g").retries(0);
        let serve = async {
            let (mut socket, mut heard) = (broker.accept().await.unwrap().0, Vec::new());
            while !heard.windows(4).any(|bytes| bytes == b"body") {
                assert!(socket.read_buf(&mut heard).await.unwrap() > 0);
            }
            socket.try_write(babble).unwrap();
        };
        let (outcome, ()) = tokio::join!(producer.send(message()), serve);
        assert!(matches!(outcome, Err(Error::OutcomeUnknown { .. })), "{outcome:?}");
    }
}

#[tokio::test]
async fn sends_in_flight_are_bounded_and_dropped_ones_free_their_places() {
    let fake = Fake::start().await;
    fake.on(SEND, |_| Answer::Never);
    let producer = fake.client().await.producer("g").max_in_flight(4).timeout(Duration::MAX);
    let body = bytes::Bytes::from(vec![7; 100]);
    for round in 1..=3 {
        let sends = join_all((0..10).map(|_| producer.send(Message::new(TOPIC, body.clone()))));
        let watch = async {
            until("four have left", || fake.count(SEND) >= 4 * round).await;
            settle().await;
        };
        tokio::select! { _ = sends => panic!("the sends ended"), () = watch => {} }
        assert_eq!(fake.count(SEND), 4 * round);
        assert!(body.is_unique(), "a dropped send still holds its body");
    }
}

#[tokio::test]
async fn hooks_change_stop_and_see_sends() {
    let (fake, seen) = (Fake::start().await, Arc::new(Mutex::new(Vec::new())));
    let (answers, outcomes) = (seen.clone(), seen.clone());
    let client = fake
        .builder()
        .before_request(|request| {
            request.set_field("a", "replaced");
            if request.body() == b"panic" { panic!("it is meant to") } else { Ok(()) }
        })
        .after_request(move |response| {
            answers.lock().extend((response.request_code() == SEND).then_some("answer"));
        });
    let producer = (client.connect().await.unwrap().producer("g"))
        .before_send(|message| match message.get_tag() {
            Some(_) => Err("no tags".into()),
            None => Ok(message.flag(9)),
        })
        .after_send(move |_, outcome| outcomes.lock().push(outcome.map_or("failed", |_| "stored")));

    producer.send(message()).await.unwrap();
    for stopped in [message().tag("tag"), Message::new(TOPIC, "panic")] {
        assert!(matches!(producer.send(stopped).await, Err(Error::Stopped { .. })));
    }
    assert_eq!(*seen.lock(), ["answer", "stored", "failed"]);
    let [request] = &fake.requests(SEND)[..] else { panic!("only one should have left") };
    assert_eq!((request.fields.get("a"), request.fields.get("h")), (Some("replaced"), Some("9")));
}
