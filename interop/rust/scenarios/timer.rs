//! Timed messages, and their recall.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use kerolox_client::{Client, Error, StartFrom};

use crate::fixture::{CALL_TIMEOUT, Fixture, await_equal, number, numbers, take};
use crate::inbox::Inbox;
use crate::{Scenario, is_java, scenarios};

pub const ALL: &[Scenario] = scenarios![delay_and_deliver_at, recall_in_a_namespace, refusals];

async fn delay_and_deliver_at(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (producer, inbox) = (f.producer().await?, Inbox::default());
    let _consumer = f.consumer().await?.start(inbox.handler()).await?;
    let (now, delay) = (SystemTime::now(), Duration::from_secs(4));
    producer.send(f.message(0).delay_level(18).delay(delay)).await?;
    producer.send(f.message(1).delay(1000 * delay).deliver_at(now + delay)).await?;
    let past = producer.send(f.message(2).deliver_at(now - delay)).await?;
    assert_eq!(past.recall_handle(), None);
    inbox.await_exactly(0..3).await?;
    // Apache RocketMQ rounds the time down to a second, and fires within the second before that.
    let earliest = now + delay - Duration::from_millis(if is_java() { 2000 } else { 1 });
    for (at, delivery) in inbox.arrivals() {
        assert!(number(&delivery) == 2 || at >= earliest, "{delivery:?} came early");
    }
    Ok(())
}

async fn recall_in_a_namespace(f: Fixture) -> Result<()> {
    let client = f.connect(Client::builder().namespace("timers")).await?;
    client.admin().create_topic(&f.topic, 1).await?;
    let producer = client.producer("producers").timeout(CALL_TIMEOUT);
    let recalled = producer.send(f.message(0).delay(Duration::from_secs(6))).await?;
    let kept = producer.send(f.message(1).delay(Duration::from_secs(8))).await?;
    producer.recall(recalled.recall_handle().context("a timer has a handle")?).await?;

    let reader = client.consumer(&f.group).start_from(StartFrom::First).assign([f.queue(0)]);
    assert_eq!(numbers(&take(&mut reader.stream().await?, 1).await?), [1]);
    // Apache RocketMQ may deliver before the time that the handle names.
    await_equal("a late recall is refused", true, || async {
        let late = producer.recall(kept.recall_handle().unwrap_or_default()).await;
        Ok(matches!(late, Err(Error::Refused { code: 604, .. })))
    })
    .await
}

async fn refusals(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let producer = f.producer().await?;
    let far = producer.send(f.message(0).delay(Duration::MAX)).await;
    assert!(matches!(far, Err(Error::Refused { code: 13, .. })), "{far:?}");
    let batch = producer.send_batch([f.message(0).delay(Duration::from_secs(1))]).await;
    assert!(matches!(batch, Err(Error::Invalid { .. })));
    assert!(matches!(producer.recall("junk").await, Err(Error::Invalid { .. })));
    Ok(())
}
