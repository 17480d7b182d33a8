//! Finding messages, and resetting offsets.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use kerolox_client::{Error, StartFrom};

use crate::fixture::{Fixture, await_equal, await_value, numbers, take};
use crate::inbox::Inbox;
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] =
    scenarios![view, by_key_and_id, reset_topic, reset_queue, reset_broadcast];

const TICK: Duration = Duration::from_millis(1);

async fn view(f: Fixture) -> Result<()> {
    f.create_topic(2).await?;
    let (admin, body) = (f.admin().await?, "compressed ".repeat(1000));
    let sent = f.producer().await?.send(f.message(&body)).await?;
    let found = admin.view(&f.topic, sent.offset_id()).await?;
    assert_eq!((&*found.id(), found.queue()), (sent.id(), sent.queue()));
    assert_eq!(found.body(), &body);

    let other = format!("{}_other", f.topic);
    admin.create_topic(&other, 1).await?;
    assert!(admin.view(&other, sent.offset_id()).await.is_err());
    assert!(
        admin
            .view(&f.topic, format!("{:.16}{:016X}", sent.offset_id(), 1_u64 << 50))
            .await
            .is_err()
    );
    assert!(matches!(admin.view(&f.topic, "junk").await, Err(Error::Invalid { .. })));
    Ok(())
}

/// Sends each key with its index as the body, each in a millisecond of its own.
async fn send_apart(f: &Fixture, keys: &[&str]) -> Result<Vec<(String, SystemTime)>> {
    f.create_topic(1).await?;
    let (admin, producer, mut sent) = (f.admin().await?, f.producer().await?, Vec::new());
    for (number, key) in keys.iter().enumerate() {
        let receipt = producer.send(f.message(number).key("all").key(key)).await?;
        let stored_at = admin.view(&f.topic, receipt.offset_id()).await?.stored_at();
        await_value("the clock has moved", true, || SystemTime::now() > stored_at + TICK).await?;
        sent.push((receipt.id().into(), stored_at));
    }
    f.await_stored(0, keys.len() as u64).await?;
    Ok(sent)
}

async fn by_key_and_id(f: Fixture) -> Result<()> {
    // Java gives these two keys the same hash.
    let (sent, admin) = (send_apart(&f, &["Aa", "BB", "Aa"]).await?, f.admin().await?);
    let all = || async { Ok(numbers(&admin.find_by_key(&f.topic, "all", ..).await?)) };
    await_equal("the matches", vec![0, 1, 2], all).await?;
    assert_eq!(numbers(&admin.find_by_key(&f.topic, "Aa", ..).await?), [0, 2]);
    assert_eq!(numbers(&admin.find_by_key(&f.topic, "all", sent[1].1..sent[2].1).await?), [1]);
    assert_eq!(numbers(&admin.find_by_key(&f.topic, "all", ..=sent[1].1).await?), [0, 1]);
    assert_eq!(numbers(&admin.find_by_id(&f.topic, &sent[1].0, ..).await?), [1]);
    assert!(admin.find_by_id(&f.topic, &sent[1].0, sent[2].1..).await?.is_empty());
    assert!(admin.find_by_key(&f.topic, "absent", ..).await?.is_empty());
    Ok(())
}

async fn reset_topic(f: Fixture) -> Result<()> {
    let (sent, admin) = (send_apart(&f, &["a", "b", "c"]).await?, f.admin().await?);
    admin.create_group(&f.group).await?;
    let time = StartFrom::Time(sent[1].1);
    for (place, offset) in [(StartFrom::Last, 3), (StartFrom::First, 0), (time, 1)] {
        let offsets = admin.reset_offsets(&f.group, &f.topic, place).await?;
        assert_eq!(offsets, [(f.queue(0), offset)].into());
    }
    assert_eq!(numbers(&take(&mut f.consumer().await?.stream().await?, 2).await?), [1, 2]);
    let by_offset = admin.reset_offsets(&f.group, &f.topic, StartFrom::Offset(1)).await;
    assert!(matches!(by_offset, Err(Error::Invalid { .. })));
    Ok(())
}

async fn reset_queue(f: Fixture) -> Result<()> {
    let (_, admin) = (send_apart(&f, &["a", "b", "c"]).await?, f.admin().await?);
    admin.create_group(&f.group).await?;
    assert_eq!(admin.reset_offset(&f.group, &f.queue(0), StartFrom::Offset(99)).await?, 3);
    assert_eq!(admin.reset_offset(&f.group, &f.queue(0), StartFrom::Offset(2)).await?, 2);
    assert_eq!(numbers(&take(&mut f.consumer().await?.stream().await?, 1).await?), [2]);
    Ok(())
}

/// The broker keeps no offsets for it, so it must be told.
async fn reset_broadcast(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..2).await?;
    let (inbox, file) = (Inbox::default(), f.file("offsets.json")?);
    let _consumer = f.consumer().await?.broadcast(file).start(inbox.handler()).await?;
    inbox.await_exactly([0, 1]).await?;
    f.admin().await?.reset_offsets(&f.group, &f.topic, StartFrom::First).await?;
    // Apache RocketMQ tells it in the answer to its parked pull instead.
    f.send(2..3).await?;
    let count = |wanted| inbox.numbers().iter().filter(|&&each| each == wanted).count();
    await_equal("the deliveries", [2; 2], || async { Ok([0, 1].map(count)) }).await
}
