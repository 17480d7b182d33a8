//! Managing topics and groups, and looking up offsets.

use std::time::Duration;

use anyhow::Result;
use kerolox_client::Error;
use tokio::time::sleep;

use crate::fixture::{Fixture, await_equal, take};
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![topics, offsets, groups];

async fn topics(f: Fixture) -> Result<()> {
    let admin = f.admin().await?;
    assert!(matches!(admin.queues(&f.topic).await, Err(Error::NoRoute { .. })));
    for count in [2, 5] {
        admin.create_topic(&f.topic, count).await?;
        let expected = Vec::from_iter((0..count).map(|id| f.queue(id)));
        assert_eq!(admin.queues(&f.topic).await?, expected);
    }
    // Each try asks again: a Java broker's registration that is under way brings the route back.
    await_equal("whether the topic is gone", true, || async {
        admin.delete_topic(&f.topic).await?;
        Ok(matches!(admin.queues(&f.topic).await, Err(Error::NoRoute { .. })))
    })
    .await?;
    let elsewhere = admin.cluster("NoSuchCluster").create_topic(&f.topic, 1).await;
    assert!(matches!(elsewhere, Err(Error::Unreachable { .. })), "{elsewhere:?}");
    Ok(())
}

async fn offsets(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (admin, queue) = (f.admin().await?, f.queue(0));
    assert_eq!((admin.min_offset(&queue).await?, admin.max_offset(&queue).await?), (0, 0));
    assert_eq!(admin.earliest_store_time(&queue).await?, None);
    for number in 0..3 {
        f.send(number..number + 1).await?;
        // Store times are in milliseconds, and must differ.
        sleep(Duration::from_millis(5)).await;
    }
    let read = f.read(f.queue(0), 3).await?;
    assert_eq!((admin.min_offset(&queue).await?, admin.max_offset(&queue).await?), (0, 3));
    assert_eq!(admin.earliest_store_time(&queue).await?, Some(read[0].stored_at()));
    assert_eq!(admin.offset_at(&queue, read[1].stored_at()).await?, 1);
    Ok(())
}

async fn groups(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let admin = f.admin().await?;
    admin.create_group(&f.group).await?;
    f.send(0..5).await?;
    f.await_stored(0, 5).await?;
    let mut stream = f.consumer().await?.stream().await?;
    take(&mut stream, 2).await?;
    stream.close().await?;

    let progress = admin.progress(&f.group).await?;
    let of_topic = progress.iter().filter(|of| *of.queue() == f.queue(0));
    let figures = of_topic.map(|of| (of.committed_offset(), of.max_offset(), of.lag()));
    assert_eq!(Vec::from_iter(figures), [(2, 5, 3)]);
    admin.delete_group(&f.group).await?;
    assert_eq!(f.committed().await?, 0);
    Ok(())
}
