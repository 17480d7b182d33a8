//! Messages that fail.

use std::time::Duration;

use anyhow::Result;
use kerolox_client::{Delivery, Message, Queue};

use crate::fixture::{Fixture, await_value, number};
use crate::inbox::Inbox;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    to_dead_letters,
    panic_and_timeout,
    ordered_holds_its_queue,
    ordered_to_dead_letters,
    in_broadcast,
    body_that_inflates_too_far,
];

fn counts(inbox: &Inbox) -> Vec<(u64, u32)> {
    inbox.deliveries().iter().map(|each| (number(each), each.delivery_count())).collect()
}

async fn dead_letter(f: &Fixture) -> Result<Delivery> {
    let queue = Queue::new(format!("%DLQ%{}", f.group), "broker-a", 0);
    // RocketMQ 4 makes the topic without permission to read it.
    f.admin().await?.create_topic(queue.topic(), 1).await?;
    Ok(f.read(queue, 1).await?.remove(0))
}

async fn to_dead_letters(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let receipt = f.producer().await?.send(f.message(7).tag("tag")).await?;
    let inbox = Inbox::default();
    let consumer = f.consumer().await?.retries(2).retry_delay_level(1);
    let _consumer = consumer.start(inbox.failing(|_| true)).await?;
    assert_eq!(dead_letter(&f).await?.id(), receipt.id());
    assert_eq!(counts(&inbox), [(7, 1), (7, 2), (7, 3)]);
    for each in inbox.deliveries() {
        assert_eq!((each.topic(), each.tag(), &*each.id()), (&*f.topic, Some("tag"), receipt.id()));
    }
    f.await_committed(1).await
}

async fn panic_and_timeout(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..3).await?;
    let inbox = Inbox::default();
    let noted = inbox.clone();
    let consumer = f.consumer().await?.concurrency(1).retry_delay_level(1);
    let _consumer = (consumer.consume_timeout(Duration::from_millis(100)))
        .start(move |delivery| {
            noted.add(&delivery);
            async move {
                match (number(&delivery), delivery.delivery_count()) {
                    (0, 1) => panic!("it is meant to panic"),
                    (1, 1) => std::future::pending().await,
                    _ => Ok(()),
                }
            }
        })
        .await?;
    inbox.await_exactly([0, 0, 1, 1, 2]).await?;
    f.await_committed(3).await
}

async fn ordered_holds_its_queue(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..3).await?;
    let inbox = Inbox::default();
    let handler = inbox.failing(|each| number(each) == 1 && each.delivery_count() < 3);
    let _consumer = f.consumer().await?.ordered().start(handler).await?;
    f.await_committed(3).await?;
    assert_eq!(counts(&inbox), [(0, 1), (1, 1), (1, 2), (1, 3), (2, 1)]);
    let arrivals = inbox.arrivals();
    assert!(arrivals[3].0.duration_since(arrivals[1].0)? >= Duration::from_secs(2));
    Ok(())
}

async fn ordered_to_dead_letters(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..2).await?;
    let inbox = Inbox::default();
    let handler = inbox.failing(|each| number(each) == 0);
    let _consumer = f.consumer().await?.ordered().retries(1).start(handler).await?;
    f.await_committed(2).await?;
    assert_eq!(counts(&inbox), [(0, 1), (0, 2), (1, 1)]);
    assert_eq!(number(&dead_letter(&f).await?), 0);
    Ok(())
}

async fn in_broadcast(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..2).await?;
    let inbox = Inbox::default();
    let handler = inbox.failing(|each| number(each) == 0 && each.delivery_count() == 1);
    let consumer = f.consumer().await?.broadcast(f.file("offsets.json")?).concurrency(1);
    let _consumer = consumer.start(handler).await?;
    await_value("what was received", vec![(0, 1), (1, 1), (0, 2)], || counts(&inbox)).await
}

async fn body_that_inflates_too_far(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let large = f.producer().await?.send(Message::new(&f.topic, vec![b'0'; 1 << 20])).await?;
    f.send(1..2).await?;
    let inbox = Inbox::default();
    let consumer = f.consumer().await?.max_body_bytes(1 << 19).retries(0);
    let _consumer = consumer.start(inbox.handler()).await?;
    f.await_committed(2).await?;
    assert_eq!(inbox.numbers(), [1]);
    let letter = dead_letter(&f).await?;
    assert_eq!((&*letter.id(), letter.body().len()), (large.id(), 1 << 20));
    Ok(())
}
