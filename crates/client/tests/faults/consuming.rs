//! Flow control, damaged pulls, and brokers that refuse a consumer.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use kerolox_client::{Client, ConsumerBuilder, Delivery, Error};
use kerolox_message::{Record, sys_flag};
use kerolox_remoting::protocol::group::LockedQueues;
use kerolox_remoting::request::{COMMIT_OFFSET, LOCK_QUEUES, PULL, QUERY_OFFSET, SEND_BACK};
use kerolox_remoting::{Frame, status};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::fake::{Answer, Fake, TOPIC, pulled, record, settle, skip, until};

async fn consumer(stored: u64) -> (Fake, Client, ConsumerBuilder) {
    let fake = Fake::start().await;
    fake.state.lock().stored = stored;
    let client = fake.client().await;
    let consumer = client.consumer("g").subscribe(TOPIC, "*").close_timeout(Duration::ZERO);
    (fake, client, consumer.commit_interval(Duration::from_millis(10)))
}

/// How many messages of an endless queue are pulled while the handler hangs on those it is told to.
async fn assert_pulls_stop_at(
    expected: u64,
    limit: fn(ConsumerBuilder) -> ConsumerBuilder,
    hangs: fn(u64) -> bool,
) {
    let (fake, client, consumer) = consumer(1_000_000).await;
    let handler = move |delivery: Delivery| async move {
        if hangs(delivery.offset()) { pending().await } else { Ok(()) }
    };
    let consumer = limit(consumer).start(handler).await.expect("it starts");
    let count = || client.stats().pulled().messages();
    until("the limit is reached", || count() >= expected).await;
    settle().await;
    assert_eq!(count(), expected);
    consumer.close().await.expect("it saves");
    assert_eq!(fake.committed(), (0..).find(|&offset| hangs(offset as u64)));
}

#[tokio::test]
async fn each_limit_stops_pulls_and_nothing_unfinished_is_committed() {
    // In whole pulls of 32, of messages that take 1,092 bytes.
    tokio::join!(
        assert_pulls_stop_at(992, |defaults| defaults, |_| true),
        assert_pulls_stop_at(96, |consumer| consumer.max_queue_bytes(100_000), |_| true),
        assert_pulls_stop_at(64, |consumer| consumer.max_topic_messages(70), |_| true),
        assert_pulls_stop_at(64, |consumer| consumer.max_topic_bytes(50_000), |_| true),
        assert_pulls_stop_at(2016, |defaults| defaults, |offset| offset == 5),
    );
}

#[tokio::test]
async fn pulls_keep_their_size_and_interval() {
    let (fake, _client, consumer) = consumer(9).await;
    let (consumer, began) = (consumer.pull_interval(Duration::from_millis(100)), Instant::now());
    let _consumer = consumer.pull_size(3).start(|_| async { Ok(()) }).await.unwrap();
    until("all is committed", || fake.committed() == Some(9)).await;
    assert!(began.elapsed() >= Duration::from_millis(200));
}

#[tokio::test]
async fn damaged_answers_are_reported_and_skip_nothing() {
    let (fake, _client, consumer) = consumer(3).await;
    let good = pulled([0, 1].map(record));
    let damaged = [
        Frame::success(),
        good.clone().with_body(good.body.slice(..1500)),
        good.clone().with_body(vec![0xFF; 200]),
        pulled([1, 0].map(record)),
    ];
    fake.next(PULL, damaged.map(Answer::With));
    // An error here must not be taken for "no offset".
    fake.next(QUERY_OFFSET, [Answer::With(Frame::success())]);
    let errors = Arc::new(Mutex::new(Vec::new()));
    let noted = errors.clone();
    let consumer = consumer.on_error(move |error| noted.lock().push(error.clone()));
    let mut stream = consumer.stream().await.unwrap();
    for offset in 0..3 {
        assert_eq!(stream.recv().await.unwrap().unwrap().offset(), offset);
    }
    let errors = errors.lock();
    assert!(errors.len() == 5 && errors.iter().all(|each| matches!(each, Error::Malformed { .. })));
}

#[tokio::test]
async fn a_body_that_inflates_past_the_limit_is_an_error_of_its_own() {
    let (fake, _client, consumer) = consumer(2).await;
    // Frames of zstd may follow each other: these inflate to 4 GiB.
    let bomb = zstd::bulk::compress(&vec![0; 4 << 20], 1).unwrap().repeat(1024);
    let sys_flag = sys_flag::COMPRESSED | sys_flag::CODEC_ZSTD;
    fake.next(PULL, [Answer::With(pulled([Record { sys_flag, body: &bomb, ..record(0) }]))]);
    let mut stream = consumer.stream().await.unwrap();
    let first = stream.recv().await.unwrap();
    assert!(matches!(first, Err(Error::Unreadable { offset: 0, .. })), "{first:?}");
    assert_eq!(stream.recv().await.unwrap().unwrap().offset(), 1);
}

#[tokio::test]
async fn a_failure_that_the_broker_does_not_take_back_stays_unfinished() {
    let (fake, client, consumer) = consumer(5).await;
    fake.on(SEND_BACK, |_| Answer::With(Frame::new(status::UNAVAILABLE)));
    let handler = |delivery: Delivery| async move {
        if delivery.offset() == 2 { Err("it is meant to fail".into()) } else { Ok(()) }
    };
    let consumer = consumer.start(handler).await.unwrap();
    until("the rest is handled", || client.stats().consumed().messages() == 4).await;
    until("it is sent back", || fake.count(SEND_BACK) == 1).await;
    settle().await;
    consumer.close().await.unwrap();
    assert_eq!(fake.committed(), Some(2));
}

#[tokio::test]
async fn hooks_surround_each_handler_and_see_its_panic() {
    let (fake, _client, consumer) = consumer(2).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (before, after) = (seen.clone(), seen.clone());
    let consumer = (consumer.concurrency(1))
        .before_consume(move |batch| before.lock().push(batch[0].offset().to_string()))
        .after_consume(move |_, outcome| {
            after.lock().push(outcome.map_or_else(ToString::to_string, |()| "ok".into()));
        });
    let handler = |delivery: Delivery| async move {
        if delivery.offset() == 0 { panic!("as planned") } else { Ok(()) }
    };
    let _consumer = consumer.start(handler).await.unwrap();
    until("both are finished", || fake.committed() == Some(2)).await;
    assert_eq!(*seen.lock(), ["0", "the handler or a hook panicked: as planned", "1", "ok"]);
    assert_eq!(fake.count(SEND_BACK), 1);
}

#[tokio::test]
async fn a_close_that_cannot_save_says_so() {
    let (fake, _client, consumer) = consumer(1).await;
    fake.on(COMMIT_OFFSET, |_| Answer::With(Frame::new(status::UNAVAILABLE)));
    let outcome = consumer.stream().await.unwrap().close().await;
    assert!(matches!(outcome, Err(Error::Refused { code: 14, .. })), "{outcome:?}");
}

#[tokio::test]
async fn an_ordered_queue_is_read_only_under_its_lock_which_is_renewed() {
    let (fake, client, consumer) = consumer(1).await;
    let anothers = || Answer::With(Frame::success().with_json(&LockedQueues::default()));
    fake.on(LOCK_QUEUES, move |_| anothers());
    let consumer = consumer.ordered().start(|_| async { Ok(()) }).await.unwrap();
    until("it has asked again", || fake.count(LOCK_QUEUES) >= 2).await;
    assert_eq!((fake.count(PULL), consumer.queues().len()), (0, 0));

    fake.on(LOCK_QUEUES, |_| Answer::Usual);
    until("it is handled", || client.stats().consumed().messages() == 1).await;
    until("it is committed", || fake.committed() == Some(1)).await;
    let skip_to_renewal = async || {
        let asked = fake.count(LOCK_QUEUES);
        skip(20).await;
        until("it asks to renew", || fake.count(LOCK_QUEUES) > asked).await;
        sleep(Duration::from_millis(50)).await;
    };
    for _ in 0..2 {
        skip_to_renewal().await;
        assert_eq!(consumer.queues().len(), 1);
    }
    fake.on(LOCK_QUEUES, move |_| anothers());
    skip_to_renewal().await;
    until("the queue is given up", || consumer.queues().is_empty()).await;
}

#[tokio::test]
async fn illegal_settings_are_refused() {
    let (_fake, client, consumer) = consumer(0).await;
    let _first = consumer.clone().stream().await.unwrap();
    let other = || client.consumer("other");
    for (consumer, cause) in [
        (consumer, "already has a consumer"),
        (client.consumer("a b").subscribe(TOPIC, "*"), "group name"),
        (other(), "no topic"),
        (other().subscribe("a b", "*"), "topic name"),
        (other().subscribe(TOPIC, "a || *"), "tags"),
        (other().subscribe(TOPIC, "*").concurrency(0), "`concurrency`"),
        (other().subscribe(TOPIC, "*").max_queue_bytes(0), "flow control"),
        (other().subscribe(TOPIC, "*").auto_commit(false), "for streams"),
    ] {
        let error = consumer.start(|_| async { Ok(()) }).await.unwrap_err();
        assert!(
            matches!(error, Error::Invalid { .. }) && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn the_start_is_saved_before_any_message_is_handed_out() {
    let (fake, _client, consumer) = consumer(9).await;
    let consumer = consumer.commit_interval(Duration::from_secs(3600)).auto_commit(false);
    consumer.stream().await.unwrap().recv().await.unwrap().unwrap();
    assert_eq!(fake.committed(), Some(0));
}

#[tokio::test]
async fn a_queue_that_has_lost_its_end_is_read_again_from_what_is_unfinished() {
    let (fake, _client, consumer) = consumer(8).await;
    let end = kerolox_message::QueueOffset(8);
    let header = kerolox_remoting::protocol::pull::Pulled {
        next_offset: end,
        max_offset: end,
        ..Default::default()
    };
    let moved = Frame::new(status::OFFSET_MOVED).with_header(&header);
    fake.next(PULL, [pulled((0..10).map(record)), moved].map(Answer::With));
    let mut stream = consumer.stream().await.unwrap();
    until("it pulls again", || fake.count(PULL) >= 3).await;
    assert_eq!(fake.committed(), Some(0));
    for offset in 0..8 {
        assert_eq!(stream.recv().await.unwrap().unwrap().offset(), offset);
    }
}

#[tokio::test]
async fn a_batch_ends_once_it_has_inflated_to_the_limit() {
    let (fake, _client, consumer) = consumer(5).await;
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let noted = sizes.clone();
    let handler = move |batch: Vec<Delivery>| {
        noted.lock().push(batch.len());
        async { Ok(()) }
    };
    let _consumer =
        consumer.max_body_bytes(1500).concurrency(1).start_batch(32, handler).await.unwrap();
    until("all is committed", || fake.committed() == Some(5)).await;
    assert_eq!(*sizes.lock(), [2, 2, 1]);
}
