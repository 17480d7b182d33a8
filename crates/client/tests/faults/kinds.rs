//! Transactions, leases and queries, against brokers that misbehave.

use std::future::ready;
use std::time::Duration;

use kerolox_client::{Decision, Error};
use kerolox_message::{OffsetId, Position, property, sys_flag};
use kerolox_remoting::protocol::pop::Popped;
use kerolox_remoting::protocol::send::{Send, Sent};
use kerolox_remoting::{Frame, request, status};

use crate::fake::{Answer, Fake, TOPIC, message, pulled, record, sent};

const LONG: Duration = Duration::from_secs(20);

fn popped() -> Frame {
    Frame::success().with_header(&Popped::default()).with_body(pulled([record(0)]).body)
}

#[tokio::test]
async fn a_commit_that_is_refused_is_undecided_and_not_repeated() {
    let fake = Fake::start().await;
    let offset_ids = OffsetId { host: fake.address, position: Position(9) }.to_string();
    let stored = Frame::success().with_header(&Sent { offset_ids, ..Sent::default() });
    fake.next(request::SEND_SHORT, [Answer::With(stored)]);
    fake.next(request::END_TRANSACTION, [Answer::With(Frame::new(status::SYSTEM_ERROR))]);
    // A hook that makes a new message must not make a plain one.
    let producer = fake.client().await.producer("p").before_send(|_| Ok(message()));
    let tx = producer.transactional([TOPIC], |_| ready(Ok(Decision::Unknown))).await.unwrap();
    assert!(fake.count(request::HEARTBEAT) > 0);

    let outcome = tx.send(message(), |_| ready(Ok(Decision::Commit))).await;
    assert!(matches!(outcome, Err(Error::Undecided { local: Decision::Commit, .. })));
    assert_eq!(fake.count(request::END_TRANSACTION), 1);
    let sends = fake.requests(request::SEND_SHORT);
    let half = Send::read(&sends[0]).unwrap();
    assert_eq!(half.sys_flag, sys_flag::TRANSACTION_PREPARED);
    assert_eq!(half.properties.get(property::PRODUCER_GROUP), Some("p"));
}

#[tokio::test]
async fn a_half_message_that_may_be_lost_runs_no_local_transaction() {
    let fake = Fake::start().await;
    fake.on(request::SEND_SHORT, |send| Answer::With(sent(status::FLUSH_TIMEOUT, send)));
    let producer = fake.client().await.producer("p");
    let tx = producer.transactional([TOPIC], |_| ready(Ok(Decision::Unknown))).await.unwrap();
    let outcome = tx.send(message(), |_| ready(Ok(Decision::Commit))).await;
    assert!(matches!(outcome, Err(Error::NotDurable { .. })), "{outcome:?}");
    assert_eq!(fake.count(request::END_TRANSACTION), 0);
}

#[tokio::test]
async fn a_receive_fails_only_when_every_broker_does() {
    let (good, bad) = (Fake::start().await, Fake::start().await);
    good.state.lock().brokers.push(bad.address);
    bad.on(request::POP, |_| Answer::With(popped().with_body("not a record")));
    good.on(request::POP, |_| Answer::With(popped()));
    let consumer = good.client().await.consumer("g").subscribe(TOPIC, "*").simple().await.unwrap();
    for _ in 0..2 {
        let leases = consumer.receive(1, LONG, LONG).await.unwrap();
        assert_eq!(leases[0].delivery().queue().broker(), "b0");
    }
    assert_eq!(bad.count(request::POP), 1);

    good.on(request::POP, |_| Answer::With(Frame::success()));
    assert!(matches!(consumer.receive(1, LONG, LONG).await, Err(Error::Malformed { .. })));
}

#[tokio::test]
async fn an_offset_id_cannot_steer_the_client_to_another_server() {
    let (fake, stranger) = (Fake::start().await, Fake::start().await);
    fake.on(request::VIEW, |_| Answer::With(pulled([record(0)])));
    let id = OffsetId { host: stranger.address, position: Position(0) }.to_string();
    assert!(matches!(
        fake.client().await.admin().view(TOPIC, id).await,
        Err(Error::Invalid { .. })
    ));
    assert_eq!(stranger.count(request::VIEW), 0);
}

#[tokio::test]
async fn a_half_message_is_never_delayed_nor_sent_twice() {
    let fake = Fake::start().await;
    fake.next(request::SEND_SHORT, [Answer::With(Frame::new(status::SYSTEM_ERROR))]);
    let producer = fake.client().await.producer("p");
    let tx = producer.transactional([TOPIC], |_| ready(Ok(Decision::Unknown))).await.unwrap();
    let outcome = tx.send(message().delay_level(1), |_| ready(Ok(Decision::Commit))).await;
    assert!(matches!(outcome, Err(Error::Invalid { .. })), "{outcome:?}");
    let outcome = tx.send(message(), |_| ready(Ok(Decision::Commit))).await;
    assert!(matches!(outcome, Err(Error::OutcomeUnknown { .. })), "{outcome:?}");
    assert_eq!(fake.count(request::SEND_SHORT), 1);
}

#[tokio::test]
async fn a_decision_that_comes_second_is_not_left_to_a_checker() {
    let fake = Fake::start().await;
    let offset_ids = OffsetId { host: fake.address, position: Position(9) }.to_string();
    let stored = Frame::success().with_header(&Sent { offset_ids, ..Sent::default() });
    fake.next(request::SEND_SHORT, [Answer::With(stored)]);
    fake.next(request::END_TRANSACTION, [Answer::With(Frame::new(status::NO_MESSAGE))]);
    let producer = fake.client().await.producer("p");
    let tx = producer.transactional([TOPIC], |_| ready(Ok(Decision::Unknown))).await.unwrap();
    let outcome = tx.send(message(), |_| ready(Ok(Decision::Commit))).await;
    assert!(
        matches!(outcome, Err(Error::AlreadyDecided { local: Decision::Commit, .. })),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn a_receive_takes_no_more_than_it_asked_for() {
    let fake = Fake::start().await;
    fake.on(request::POP, |_| Answer::With(popped().with_body(pulled([0, 1].map(record)).body)));
    let consumer = fake.client().await.consumer("g").subscribe(TOPIC, "*").simple().await.unwrap();
    assert!(matches!(consumer.receive(1, LONG, LONG).await, Err(Error::Malformed { .. })));
}
