//! SQL92 subscriptions, for each kind of consumer.

use anyhow::Result;
use kerolox_client::Error;

use crate::fixture::{Fixture, numbers, take};
use crate::inbox::Inbox;
use crate::simple::{LONG, receive, received};
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] =
    scenarios![push_and_change, stream, simple, bad_syntax_stops_the_start];

const FILTER: &str = "price BETWEEN 2 AND 5 AND TAGS = 'odd'";

async fn send(f: &Fixture, prices: std::ops::Range<u64>) -> Result<()> {
    let producer = f.producer().await?;
    for price in prices {
        let message = f.message(price).tag(["even", "odd"][price as usize % 2]);
        producer.send(message.property("price", price.to_string())).await?;
    }
    Ok(())
}

fn is_refused<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(error @ Error::Invalid { .. }) if error.to_string().contains("refuses"))
}

async fn push_and_change(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    send(&f, 0..6).await?;
    let inbox = Inbox::default();
    let consumer = f.member().await?.subscribe_sql(&f.topic, FILTER).start(inbox.handler()).await?;
    inbox.await_exactly([3, 5]).await?;
    consumer.subscribe_sql(&f.topic, "price > 7").await?;
    assert!(is_refused(consumer.subscribe_sql(&f.topic, "price >").await));
    send(&f, 6..10).await?;
    inbox.await_exactly([3, 5, 8, 9]).await
}

async fn stream(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    send(&f, 0..8).await?;
    let mut stream = f.member().await?.subscribe_sql(&f.topic, FILTER).stream().await?;
    assert_eq!(numbers(&take(&mut stream, 2).await?), [3, 5]);
    Ok(())
}

async fn simple(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    send(&f, 0..8).await?;
    let consumer = f.member().await?.subscribe_sql(&f.topic, FILTER).simple().await?;
    assert_eq!(received(&receive(&consumer, 2, LONG).await?), [3, 5]);
    Ok(())
}

/// Even though the topic does not exist yet.
async fn bad_syntax_stops_the_start(f: Fixture) -> Result<()> {
    let consumer = f.member().await?.subscribe_sql(&f.topic, "price > AND");
    assert!(is_refused(consumer.clone().start(Inbox::default().handler()).await));
    assert!(is_refused(consumer.clone().stream().await));
    assert!(is_refused(consumer.simple().await));
    Ok(())
}
