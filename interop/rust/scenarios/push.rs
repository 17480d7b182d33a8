//! Push consumers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kerolox_client::{Allocation, Delivery, Message, StartFrom};
use tokio::sync::{Barrier, Semaphore};
use tokio::time::sleep;

use crate::fixture::{Fixture, await_value, number, numbers, sorted};
use crate::inbox::Inbox;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    concurrent,
    batches,
    ordered,
    tags,
    broadcast,
    start_from,
    subscribe_while_running,
    suspend_and_resume,
    unfinished_message,
    close_waits_for_handlers,
    custom_allocation,
];

async fn concurrent(f: Fixture) -> Result<()> {
    f.create_topic(2).await?;
    f.send(0..40).await?;
    // No handler ends until 8 of them run at once.
    let (inbox, together) = (Inbox::default(), Arc::new(Barrier::new(8)));
    let noted = inbox.clone();
    let _consumer = (f.consumer().await?.concurrency(8))
        .start(move |delivery| {
            let (noted, together) = (noted.clone(), together.clone());
            async move {
                together.wait().await;
                noted.add(&delivery);
                Ok(())
            }
        })
        .await?;
    inbox.await_exactly(0..40).await?;
    f.await_committed(40).await
}

async fn batches(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..10).await?;
    f.await_stored(0, 10).await?;
    let (sender, mut batches) = tokio::sync::mpsc::channel(10);
    let handler = move |batch: Vec<Delivery>| {
        std::future::ready(sender.try_send(numbers(&batch)).map_err(Into::into))
    };
    let _consumer = f.consumer().await?.concurrency(1).start_batch(4, handler).await?;
    f.await_committed(10).await?;
    let batches = Vec::from_iter(std::iter::from_fn(|| batches.try_recv().ok()));
    assert_eq!(batches, [vec![0, 1, 2, 3], vec![4, 5, 6, 7], vec![8, 9]]);
    Ok(())
}

async fn ordered(f: Fixture) -> Result<()> {
    f.create_topic(2).await?;
    f.send(0..60).await?;
    let inbox = Inbox::default();
    let noted = inbox.clone();
    let _consumer = (f.consumer().await?.ordered())
        .start(move |delivery| {
            let noted = noted.clone();
            async move {
                // Handlers that ran side by side would overtake each other.
                sleep(Duration::from_millis(10 - delivery.offset() % 10)).await;
                noted.add(&delivery);
                Ok(())
            }
        })
        .await?;
    inbox.await_exactly(0..60).await?;
    for parity in 0..2 {
        assert!(inbox.numbers().iter().filter(|number| *number % 2 == parity).is_sorted());
    }
    f.await_committed(60).await
}

async fn tags(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let producer = f.producer().await?;
    // `Aa` and `BB` have the same hash in Java.
    for (number, tag) in ["Aa", "BB", "other", "paid", "other"].into_iter().enumerate() {
        producer.send(f.message(number).tag(tag)).await?;
    }
    producer.send(f.message(5)).await?;
    let inbox = Inbox::default();
    let _consumer =
        f.member().await?.subscribe(&f.topic, "Aa || paid").start(inbox.handler()).await?;
    f.await_committed(6).await?;
    assert_eq!(sorted(inbox.numbers()), [0, 3]);
    Ok(())
}

async fn broadcast(f: Fixture) -> Result<()> {
    f.create_topic(2).await?;
    f.send(0..10).await?;
    let (first, second, restarted) = <(Inbox, Inbox, Inbox)>::default();
    let leaving = f.consumer().await?.broadcast(f.file("a.json")?).start(first.handler()).await?;
    let _staying = f.consumer().await?.broadcast(f.file("b.json")?).start(second.handler()).await?;
    first.await_exactly(0..10).await?;
    leaving.close().await?;

    f.send(10..20).await?;
    let _back = f.consumer().await?.broadcast(f.file("a.json")?).start(restarted.handler()).await?;
    second.await_exactly(0..20).await?;
    restarted.await_exactly(10..20).await?;
    assert_eq!(f.committed().await?, 0);
    Ok(())
}

/// In broadcast, where no broker overrides the place by starting a young queue at 0.
async fn start_from(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..2).await?;
    // Store times are in milliseconds, and must differ.
    sleep(Duration::from_millis(5)).await;
    f.send(2..3).await?;
    sleep(Duration::from_millis(5)).await;
    f.send(3..4).await?;
    let time = f.read(f.queue(0), 4).await?[2].stored_at();

    let mut consumers = Vec::new();
    for (place, first) in [(StartFrom::First, 0), (StartFrom::Time(time), 2), (StartFrom::Last, 4)]
    {
        let (inbox, file) = (Inbox::default(), f.file(&first.to_string())?);
        let consumer = f.consumer().await?.broadcast(file).start_from(place);
        consumers.push((consumer.start(inbox.handler()).await?, inbox, first));
    }
    f.send(4..5).await?;
    for (_consumer, inbox, first) in consumers {
        inbox.await_exactly(first..5).await?;
    }
    Ok(())
}

async fn subscribe_while_running(f: Fixture) -> Result<()> {
    let other = format!("{}_other", f.topic);
    f.create_topic(1).await?;
    f.admin().await?.create_topic(&other, 1).await?;
    let (inbox, producer) = (Inbox::default(), f.producer().await?);
    let consumer = f.consumer().await?.start(inbox.handler()).await?;
    consumer.subscribe(&other, "*").await?;
    f.send(0..1).await?;
    producer.send(Message::new(&other, "1")).await?;
    inbox.await_exactly(0..2).await?;

    consumer.unsubscribe(&f.topic).await?;
    consumer.subscribe(&other, "wanted").await?;
    assert!(f.ids(consumer.queues()).is_empty());
    f.send(2..3).await?;
    producer.send(Message::new(&other, "3").tag("unwanted")).await?;
    producer.send(Message::new(&other, "4").tag("wanted")).await?;
    inbox.await_exactly([0, 1, 4]).await?;

    consumer.subscribe(&f.topic, "*").await?;
    inbox.await_exactly([0, 1, 2, 4]).await
}

async fn suspend_and_resume(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (inbox, client) = (Inbox::default(), f.client().await?);
    let consumer = client.consumer(&f.group).subscribe(&f.topic, "*");
    let consumer = consumer.start(inbox.handler()).await?;
    consumer.pause();
    for pulled in 1..4 {
        f.send(pulled..pulled + 1).await?;
        await_value("what was pulled", pulled, || client.stats().pulled().messages()).await?;
    }
    assert!(inbox.numbers().is_empty());
    consumer.resume();
    inbox.await_exactly(1..4).await
}

async fn unfinished_message(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..10).await?;
    let (first, second) = <(Inbox, Inbox)>::default();
    let noted = first.clone();
    let consumer = (f.consumer().await?.close_timeout(Duration::from_millis(50)))
        .start(move |delivery| {
            noted.add(&delivery);
            async move {
                if number(&delivery) == 3 {
                    std::future::pending::<()>().await;
                }
                Ok(())
            }
        })
        .await?;
    first.await_exactly(0..10).await?;
    consumer.close().await?;
    assert_eq!(f.committed().await?, 3);
    let _next = f.consumer().await?.start(second.handler()).await?;
    second.await_exactly(3..10).await
}

async fn close_waits_for_handlers(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..5).await?;
    let (inbox, gate) = (Inbox::default(), Arc::new(Semaphore::new(0)));
    let (noted, held) = (inbox.clone(), gate.clone());
    let consumer = (f.consumer().await?.concurrency(2).commit_interval(Duration::MAX))
        .start(move |delivery| {
            noted.add(&delivery);
            let held = held.clone();
            async move { Ok(held.acquire().await.map(drop)?) }
        })
        .await?;
    inbox.await_exactly(0..2).await?;
    let open = async {
        sleep(Duration::from_millis(200)).await;
        gate.add_permits(1);
    };
    tokio::join!(biased; consumer.close(), open).0?;
    assert_eq!((f.committed().await?, inbox.numbers().len()), (2, 2));
    Ok(())
}

async fn custom_allocation(f: Fixture) -> Result<()> {
    f.create_topic(4).await?;
    let receipts = f.send(0..8).await?;
    let last_only = Allocation::custom(|_, _, queues| queues.last().cloned().into_iter().collect());
    let inbox = Inbox::default();
    let consumer = f.consumer().await?.allocation(last_only).start(inbox.handler()).await?;
    assert_eq!(f.ids(consumer.queues()), [3]);
    inbox.await_exactly((0..8).filter(|&number| receipts[number as usize].queue().id() == 3)).await
}
