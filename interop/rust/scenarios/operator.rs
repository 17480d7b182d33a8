//! What a broker asks of a consumer when Java's admin tools ask it to.

use anyhow::Result;
use kerolox_client::{PushConsumer, Receipt};

use crate::fixture::{Fixture, await_equal, number};
use crate::inbox::Inbox;
use crate::java::{java, tell_java};
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![reset_offset, status, running_info, consume_directly];
pub const ALONE: &[Scenario] = scenarios![reset_offset_in_the_client];

struct Running {
    client_id: String,
    inbox: Inbox,
    receipts: Vec<Receipt>,
    _consumer: PushConsumer,
}

/// Starts a consumer that has handled 0 to 2, and fails 1 when it comes again.
async fn start(f: &Fixture, fails_repeat: bool) -> Result<Running> {
    f.create_topic(1).await?;
    let (receipts, inbox) = (f.send(0..3).await?, Inbox::default());
    let seen = inbox.clone();
    let handler =
        inbox.failing(move |each| fails_repeat && number(each) == 1 && seen.numbers().len() > 3);
    let _consumer = f.consumer().await?.start(handler).await?;
    f.await_committed(3).await?;
    // The tools find a group's brokers by its retry topic.
    let (admin, retries) = (f.admin().await?, format!("%RETRY%{}", f.group));
    await_equal("the retry queues", 1, || async { Ok(admin.queues(&retries).await?.len()) })
        .await?;
    let client_id = java(&["members", &f.group]).await?.remove(0);
    Ok(Running { client_id, inbox, receipts, _consumer })
}

async fn reset_offset(f: Fixture) -> Result<()> {
    let running = start(&f, false).await?;
    assert_eq!(java::<u64>(&["reset", &f.topic, &f.group]).await?, [0]);
    // A broker that resets by itself tells the consumer in the answer to its parked pull.
    f.send(3..4).await?;
    let count = |wanted| running.inbox.numbers().iter().filter(|&&each| each == wanted).count();
    await_equal("the deliveries", [2; 3], || async { Ok([0, 1, 2].map(count)) }).await?;
    f.await_committed(4).await
}

/// The older way, by request 220.
async fn reset_offset_in_the_client(f: Fixture) -> Result<()> {
    let running = start(&f, false).await?;
    tell_java(&["configure", "useServerSideResetOffset", "false"]).await?;
    tell_java(&["reset", &f.topic, &f.group]).await?;
    tell_java(&["configure", "useServerSideResetOffset", "true"]).await?;
    running.inbox.await_exactly([0, 0, 1, 1, 2, 2]).await
}

async fn status(f: Fixture) -> Result<()> {
    let running = start(&f, false).await?;
    assert_eq!(java::<u64>(&["status", &f.topic, &f.group, &running.client_id]).await?, [3]);
    Ok(())
}

async fn running_info(f: Fixture) -> Result<()> {
    let running = start(&f, false).await?;
    let report = java::<String>(&["running-info", &f.group, &running.client_id]).await?.join("\n");
    for part in [
        "PROP_CONSUME_TYPE : CONSUME_PASSIVELY",
        &format!("Topic: {} ClassFilter: false SubExpression: *", f.topic),
        &format!("{} broker-a 0 3", f.topic),
    ] {
        assert!(report.contains(part), "{part:?} is not in {report}");
    }
    Ok(())
}

async fn consume_directly(f: Fixture) -> Result<()> {
    let Running { client_id, inbox, receipts, _consumer } = start(&f, true).await?;
    for (number, expected) in
        [(0, ["CR_SUCCESS", "null"]), (1, ["CR_LATER", "it is meant to fail"])]
    {
        let id = receipts[number].offset_id();
        let command = ["consume-directly", &f.topic, &f.group, &client_id, id];
        assert_eq!(java::<String>(&command).await?, expected);
    }
    assert_eq!(inbox.numbers()[3..], [0, 1]);
    Ok(())
}
