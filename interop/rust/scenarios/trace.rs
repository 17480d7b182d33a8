//! Traces, as the Java client finds and decodes them.

use std::collections::BTreeMap;
use std::env;
use std::future::ready;

use anyhow::Result;
use kerolox_client::{Client, Decision, StartFrom};

use crate::fixture::{CALL_TIMEOUT, Fixture, await_equal, sorted, take};
use crate::inbox::Inbox;
use crate::java::java;
use crate::simple::{LONG, receive};
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![each_consumer, transaction, flushed_on_close];

const TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

/// Finds the traces of a message by `key`, and returns each with its request id.
async fn traces(topic: &str, key: &str, id: &str) -> Result<Vec<(String, String)>> {
    let all = java::<String>(&["traces", topic, key]).await?;
    let own = all.iter().filter_map(|trace| trace.strip_prefix(id)?[1..].split_once(','));
    Ok(own.map(|(request, rest)| (request.into(), rest.into())).collect())
}

async fn await_traces(topic: &str, key: &str, id: &str, expected: Vec<String>) -> Result<()> {
    await_equal("the traces", sorted(expected), || async {
        Ok(sorted(traces(topic, key, id).await?.into_iter().map(|(_, trace)| trace)))
    })
    .await
}

async fn each_consumer(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let (client, inbox) = (f.connect(Client::builder().trace()).await?, Inbox::default());
    let message = f.message(0).tag("paid").key(&f.topic).key("k");
    let sent = client.producer("senders").timeout(CALL_TIMEOUT).send(message).await?;
    let member = |kind| {
        client
            .consumer(format!("trace_{kind}"))
            .subscribe(&f.topic, "*")
            .start_from(StartFrom::First)
    };
    let handler = inbox.failing(|delivery| delivery.delivery_count() == 1);
    let _push = member("push").ordered().start(handler).await?;
    let mut stream = member("stream").stream().await?;
    take(&mut stream, 1).await?;
    stream.commit().await?;
    let simple = member("simple").simple().await?;
    simple.ack_all(&receive(&simple, 1, LONG).await?).await?;

    let (topic, keys, broker) = (&f.topic, format!("{} k", f.topic), env::var("BROKER_ADDR")?);
    let place = sent.offset_id();
    let mut expected =
        vec![format!("Pub,senders,{keys},{topic},paid,{broker},1,Normal_Msg,{place},true")];
    for (kind, retries, end) in [
        ("push", 0, "false,4"),
        ("push", 1, "true,0"),
        ("stream", 0, "true,0"),
        ("simple", 0, "true,0"),
    ] {
        expected.push(format!("SubBefore,trace_{kind},{keys},DefaultRegion,{retries}"));
        expected.push(format!("SubAfter,trace_{kind},{keys},{end}"));
    }
    await_traces(TOPIC, topic, sent.id(), expected).await?;

    // Tools pair the two ends of a delivery by their request id.
    let mut ends = BTreeMap::<_, u32>::new();
    for (request, trace) in traces(TOPIC, sent.id(), sent.id()).await? {
        if trace.starts_with("Sub") {
            *ends.entry(request).or_default() += 1;
        }
    }
    assert_eq!(Vec::from_iter(ends.into_values()), [2; 4]);
    Ok(())
}

async fn transaction(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let client = f.connect(Client::builder().trace()).await?;
    let producer = client.producer(&f.group).timeout(CALL_TIMEOUT);
    let tx = producer.transactional([&f.topic], |_| ready(Ok(Decision::Commit))).await?;
    let mut half = None;
    let local = |receipt| {
        half = Some(receipt);
        ready(Ok(Decision::Unknown))
    };
    assert!(tx.send(f.message(0), local).await.is_err());
    let half = half.expect("the local transaction ran");

    let (topic, group, broker) = (&f.topic, &f.group, env::var("BROKER_ADDR")?);
    let place = half.offset_id();
    let expected = vec![
        format!("Pub,{group},null,{topic},null,{broker},1,Trans_Msg_Half,{place},true"),
        format!("EndTransaction,{group},null,{topic},UNKNOW,false"),
        format!("EndTransaction,{group},null,{topic},COMMIT_MESSAGE,true"),
    ];
    await_traces(TOPIC, half.id(), half.id(), expected).await
}

async fn flushed_on_close(f: Fixture) -> Result<()> {
    let own = format!("{}_traces", f.topic);
    f.create_topic(1).await?;
    f.admin().await?.create_topic(&own, 1).await?;
    let client = f.connect(Client::builder().trace_to(&own)).await?;
    let sent = client.producer("senders").timeout(CALL_TIMEOUT).send(f.message(0)).await?;
    client.close().await?;
    let count = || async { Ok(traces(&own, sent.id(), sent.id()).await?.len()) };
    await_equal("the number of traces", 1, count).await
}
