//! The simple consumer: receiving, acknowledging and extending.

use std::time::Duration;

use anyhow::{Result, ensure};
use kerolox_client::{
    Client, ConsumeMode, Error, Lease, Message, Queue, SimpleConsumer, StartFrom,
};
use tokio::time::Instant;

use crate::fixture::{CALL_TIMEOUT, Fixture, PATIENCE, await_equal, number, numbers, sorted};
use crate::java::{JavaMember, java};
use crate::{Scenario, is_java, scenarios};

pub const ALL: &[Scenario] = scenarios![
    only_the_unacknowledged_come_again,
    dead_letter,
    extend,
    ordered,
    long_poll,
    two_topics_in_a_namespace,
    switch_mode,
    refusals,
];

pub const LONG: Duration = Duration::from_secs(300);
const SHORT: Duration = Duration::from_secs(3);

pub async fn receive(
    from: &SimpleConsumer,
    count: usize,
    invisible: Duration,
) -> Result<Vec<Lease>> {
    let mut leases = Vec::new();
    while leases.len() < count {
        let more = from.receive((count - leases.len()).min(32), invisible, PATIENCE).await?;
        ensure!(!more.is_empty(), "only {:?} of {count} messages came", received(&leases));
        leases.extend(more);
    }
    Ok(leases)
}

pub fn received(leases: &[Lease]) -> Vec<u64> {
    leases.iter().map(|lease| number(lease.delivery())).collect()
}

async fn start(f: &Fixture, count: u64) -> Result<SimpleConsumer> {
    f.create_topic(1).await?;
    f.send(0..count).await?;
    f.await_stored(0, count).await?;
    Ok(f.consumer().await?.simple().await?)
}

async fn is_empty(consumer: &SimpleConsumer) -> Result<bool> {
    Ok(consumer.receive(32, LONG, Duration::from_secs(1)).await?.is_empty())
}

/// From the second round on, Apache RocketMQ's handles are of its retry topic.
async fn only_the_unacknowledged_come_again(f: Fixture) -> Result<()> {
    let consumer = start(&f, 12).await?;
    let mut expected = Vec::from_iter(0..12);
    for count in 1..=3 {
        // Each round's leases outlast the wait for its slowest message.
        let mut leases = receive(&consumer, expected.len(), 2 * SHORT).await?;
        leases.sort_by_key(|lease| number(lease.delivery()));
        assert_eq!(received(&leases), expected);
        for delivery in leases.iter().map(Lease::delivery) {
            assert_eq!((delivery.topic(), delivery.delivery_count()), (&*f.topic, count));
        }
        consumer.ack(&leases[0]).await?;
        consumer.ack_all([&leases[1], &leases[leases.len() - 1]]).await?;
        expected = expected[2..expected.len() - 1].to_vec();
    }
    Ok(())
}

async fn extend(f: Fixture) -> Result<()> {
    let consumer = start(&f, 3).await?;
    let mut leases = receive(&consumer, 3, SHORT).await?;
    consumer.extend(&mut leases[0], LONG).await?;
    consumer.extend(&mut leases[1], SHORT).await?;
    consumer.ack_all(&leases[1..2]).await?;
    let mut again = receive(&consumer, 1, LONG).await?;
    assert_eq!(received(&again), [2]);
    let stale = consumer.ack(&leases[2]).await;
    assert!(is_java() || matches!(stale, Err(Error::LeaseEnded { .. })), "{stale:?}");

    // Shortening works on a lease that was extended, and on one of a retry.
    consumer.extend(&mut leases[0], SHORT).await?;
    consumer.extend(&mut again[0], SHORT).await?;
    assert_eq!(sorted(received(&receive(&consumer, 2, LONG).await?)), [0, 2]);
    assert!(is_empty(&consumer).await?);
    Ok(())
}

async fn ordered(f: Fixture) -> Result<()> {
    drop(start(&f, 3).await?);
    let consumer = f.consumer().await?.ordered().simple().await?;
    assert_eq!(received(&receive(&consumer, 1, SHORT).await?), [0]);
    let again = receive(&consumer, 1, LONG).await?;
    assert_eq!((received(&again), again[0].delivery().delivery_count()), (vec![0], 2));
    assert!(is_empty(&consumer).await?);
    consumer.ack(&again[0]).await?;
    assert_eq!(received(&consumer.receive(2, LONG, PATIENCE).await?), [1, 2]);
    Ok(())
}

async fn dead_letter(f: Fixture) -> Result<()> {
    drop(start(&f, 1).await?);
    let consumer = f.consumer().await?.retries(0).simple().await?;
    assert_eq!(received(&receive(&consumer, 1, SHORT).await?), [0]);
    let (admin, dead) = (f.admin().await?, Queue::new(format!("%DLQ%{}", f.group), "broker-a", 0));
    await_equal("the dead letters", 1, || async {
        assert!(is_empty(&consumer).await?);
        Ok(admin.max_offset(&dead).await?)
    })
    .await?;
    assert_eq!(numbers(&f.read(dead, 1).await?), [0]);
    Ok(())
}

async fn long_poll(f: Fixture) -> Result<()> {
    let (consumer, began) = (start(&f, 0).await?, Instant::now());
    assert!(is_empty(&consumer).await? && began.elapsed() >= Duration::from_secs(1));
    let (leases, sent) = tokio::join!(consumer.receive(32, LONG, PATIENCE), f.send(7..8));
    assert_eq!(leases?[0].delivery().id(), sent?[0].id());
    assert!(began.elapsed() < PATIENCE);
    Ok(())
}

async fn two_topics_in_a_namespace(f: Fixture) -> Result<()> {
    let client = f.connect(Client::builder().namespace("simple")).await?;
    let (producer, other) = (client.producer("producers").timeout(CALL_TIMEOUT), "other");
    for topic in [&f.topic, other] {
        client.admin().create_topic(topic, 2).await?;
        // Java gives these two tags the same hash.
        for (tag, body) in [("Aa", "wanted ".repeat(1000)), ("BB", "unwanted".into())] {
            producer.send(Message::new(topic, body).tag(tag)).await?;
        }
    }
    let consumer = client.consumer(&f.group).subscribe(&f.topic, "Aa").subscribe(other, "Aa");
    let consumer = consumer.subscribe("absent", "*").start_from(StartFrom::First).simple().await?;
    let leases = receive(&consumer, 2, LONG).await?;
    assert_eq!(sorted(leases.iter().map(|lease| lease.delivery().topic())), [other, &f.topic]);
    assert!(leases.iter().all(|lease| lease.delivery().body() == &"wanted ".repeat(1000)));
    consumer.ack_all(&leases).await?;
    assert!(is_empty(&consumer).await?);
    Ok(())
}

async fn switch_mode(f: Fixture) -> Result<()> {
    let admin = f.admin().await?;
    f.create_topic(1).await?;
    let member = JavaMember::join(&f.topic, &f.group, "concurrent", "average").await?;
    for (mode, name) in [(ConsumeMode::Pop, "POP"), (ConsumeMode::Pull, "PULL")] {
        admin.set_consume_mode(&f.group, &f.topic, mode).await?;
        let ask = || async { java::<String>(&["mode", &f.topic, &f.group, &member.id]).await };
        await_equal("the mode", vec![name.to_owned()], ask).await?;
    }
    member.leave().await
}

async fn refusals(f: Fixture) -> Result<()> {
    let (builder, consumer) = (f.consumer().await?, start(&f, 0).await?);
    for (count, invisible) in [(0, LONG), (33, LONG), (1, Duration::ZERO)] {
        assert!(matches!(
            consumer.receive(count, invisible, LONG).await,
            Err(Error::Invalid { .. })
        ));
    }
    for builder in [builder.clone().broadcast("file"), builder.start_from(StartFrom::Offset(1))] {
        assert!(matches!(builder.simple().await, Err(Error::Invalid { .. })));
    }
    Ok(())
}
