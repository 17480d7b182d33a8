//! Request and reply, with each end in Rust and in Java.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use kerolox_client::{Client, Error, PushConsumer};

use crate::fixture::{CALL_TIMEOUT, Fixture, PATIENCE};
use crate::java::{java, tell_java};
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![each_gets_its_own, from_java, to_java, too_late];

/// Answers each request with its body, twice over.
async fn serve(f: &Fixture) -> Result<PushConsumer> {
    f.create_topic(2).await?;
    let replier = f.connect(Client::builder()).await?.producer("repliers");
    let consumer = f.consumer().await?.start(move |request| {
        let replier = replier.clone();
        async move { Ok(replier.reply(&request, request.body().repeat(2)).await?) }
    });
    Ok(consumer.await?)
}

/// The longer ones are compressed both ways.
async fn ask(f: &Fixture) -> Result<()> {
    let asker = f.producer().await?;
    let bodies = Vec::from_iter((1..=20).map(|number| number.to_string().repeat(200 * number)));
    let replies = try_join_all(bodies.iter().map(|body| asker.request(f.message(body), PATIENCE)));
    for (reply, body) in replies.await?.iter().zip(&bodies) {
        assert_eq!(reply.body(), &body.repeat(2));
    }
    Ok(())
}

async fn each_gets_its_own(f: Fixture) -> Result<()> {
    let _replier = serve(&f).await?;
    ask(&f).await
}

async fn from_java(f: Fixture) -> Result<()> {
    f.create_topic(2).await?;
    tell_java(&["serve", &f.topic, &f.group]).await?;
    ask(&f).await
}

async fn to_java(f: Fixture) -> Result<()> {
    let (_replier, body) = (serve(&f).await?, "ping".repeat(1000));
    assert_eq!(java::<String>(&["request", &f.topic, &body]).await?, [body.repeat(2)]);
    Ok(())
}

async fn too_late(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    f.send(0..1).await?;
    let asker = f.producer().await?;
    let unanswered = asker.request(f.message(1), Duration::from_secs(5)).await;
    assert!(matches!(unanswered, Err(Error::NoReply { .. })), "{unanswered:?}");
    // This one is dropped once it has been stored.
    let read = tokio::select! {
        outcome = asker.request(f.message(2), CALL_TIMEOUT) => panic!("it ended in {outcome:?}"),
        read = f.read(f.queue(0), 3) => read?,
    };
    assert!(!read[0].is_request());
    assert!(matches!(asker.reply(&read[0], "pong").await, Err(Error::Invalid { .. })));
    for request in &read[1..] {
        let late = asker.reply(request, "pong").await;
        assert!(request.is_request() && matches!(late, Err(Error::Refused { .. })), "{late:?}");
    }
    Ok(())
}
