//! Pull consumers.

use anyhow::Result;
use futures_util::StreamExt;
use kerolox_client::{Error, StartFrom};

use crate::fixture::{Fixture, await_value, numbers, sorted, take};
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] =
    scenarios![subscribe_and_resume, assign_and_seek, pause, commit_by_hand, members_share];

async fn subscribe_and_resume(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..6).await?;
    let mut stream = f.consumer().await?.stream().await?;
    let first: Result<Vec<_>, _> =
        stream.by_ref().take(3).collect::<Vec<_>>().await.into_iter().collect();
    assert_eq!(numbers(&first?), [0, 1, 2]);
    stream.close().await?;

    let mut stream = f.consumer().await?.stream().await?;
    assert_eq!(numbers(&take(&mut stream, 2).await?), [3, 4]);
    // The message in hand is unfinished.
    drop(stream);
    f.await_committed(4).await
}

async fn assign_and_seek(f: Fixture) -> Result<()> {
    f.create_topic(2).await?;
    let producer = f.producer().await?;
    for id in 0..2 {
        let batch = (0..5).map(|offset| f.message(10 * id + offset).queue(f.queue(id)));
        producer.send_batch(batch).await?;
    }
    let mut stream = f.member().await?.assign([f.queue(1)]).stream().await?;
    assert_eq!(numbers(&take(&mut stream, 5).await?), sorted(10..15));
    for (place, next) in [(StartFrom::Offset(3), 13), (StartFrom::First, 10)] {
        stream.seek(&f.queue(1), place).await?;
        assert_eq!(numbers(&take(&mut stream, 1).await?), [next]);
    }
    let unheld = stream.seek(&f.queue(0), StartFrom::First).await;
    assert!(matches!(unheld, Err(Error::NotHeld { .. })), "{unheld:?}");

    stream.assign([f.queue(0)]).await?;
    assert_eq!(numbers(&take(&mut stream, 5).await?), sorted(0..5));
    Ok(())
}

async fn pause(f: Fixture) -> Result<()> {
    f.create_topic(2).await?;
    let client = f.client().await?;
    let mut stream = client.consumer(&f.group).subscribe(&f.topic, "*").stream().await?;
    stream.pause(&f.queue(0));
    f.send(0..8).await?;
    await_value("what was pulled", 8, || client.stats().pulled().messages()).await?;
    assert!(take(&mut stream, 4).await?.iter().all(|each| each.queue().id() == 1));
    stream.resume(&f.queue(0));
    assert!(take(&mut stream, 4).await?.iter().all(|each| each.queue().id() == 0));
    Ok(())
}

async fn commit_by_hand(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..6).await?;
    let mut stream = f.consumer().await?.auto_commit(false).stream().await?;
    take(&mut stream, 2).await?;
    stream.commit().await?;
    assert_eq!(f.committed().await?, 2);
    take(&mut stream, 4).await?;
    stream.close().await?;
    assert_eq!(f.committed().await?, 2);
    Ok(())
}

async fn members_share(f: Fixture) -> Result<()> {
    f.create_topic(4).await?;
    let mut first = f.consumer().await?.stream().await?;
    let mut second = f.consumer().await?.stream().await?;
    let held = || sorted([first.queues(), second.queues()].map(|queues| f.ids(queues)));
    await_value("the shares", vec![vec![0, 1], vec![2, 3]], held).await?;
    f.send(0..20).await?;
    let all = [take(&mut first, 10).await?, take(&mut second, 10).await?].concat();
    assert_eq!(sorted(numbers(&all)), sorted(0..20));

    second.close().await?;
    await_value("the share", vec![0, 1, 2, 3], || f.ids(first.queues())).await?;
    f.send(20..28).await?;
    assert_eq!(sorted(numbers(&take(&mut first, 8).await?)), sorted(20..28));
    Ok(())
}
