//! Rust and Java clients on one topic, and in one group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kerolox_client::{Allocation, Client, Compression, PushConsumer, Receipt};
use tokio::time::sleep;

use crate::fixture::{Fixture, await_equal, await_value, sorted};
use crate::inbox::Inbox;
use crate::java::{JavaMember, java};
use crate::{Scenario, scenarios};

pub const ALL: &[Scenario] = scenarios![
    one_ordered_group,
    one_group,
    average,
    circle,
    consistent_hash,
    java_reads_rust,
    rust_reads_java,
];

const CODECS: [(Compression, &str); 3] =
    [(Compression::Zlib, "ZLIB"), (Compression::Lz4, "LZ4"), (Compression::Zstd, "ZSTD")];

const QUEUES: u32 = 4;

/// One that is too small to compress, and one that is not.
fn bodies() -> [String; 2] {
    ["small".into(), "large ".repeat(2000)]
}

async fn java_reads_rust(f: Fixture) -> Result<()> {
    f.create_topic(1).await?;
    let mut expected = Vec::new();
    for (compression, codec) in CODECS {
        let producer = f.producer().await?.compression(compression);
        for (body, codec) in bodies().into_iter().zip(["NONE", codec]) {
            let message = f.message(&body).tag("tag").key("k1").key("k2").flag(7);
            let receipt = producer.send(message.property("name", "值")).await?;
            expected.push(format!("{},tag,k1 k2,7,值,{codec},{body}", receipt.id()));
        }
    }
    let member = JavaMember::join(&f.topic, &f.group, "concurrent", "average").await?;
    await_equal("what Java read", sorted(expected), || async {
        Ok(sorted(member.received().await?.into_iter().map(|seen| seen.contents)))
    })
    .await?;
    member.leave().await
}

async fn rust_reads_java(f: Fixture) -> Result<()> {
    f.create_topic(7).await?;
    let inbox = Inbox::default();
    let _consumer = f.consumer().await?.start(inbox.handler()).await?;
    for (_, codec) in CODECS {
        for body in bodies() {
            let key = format!("客户 {codec} {}", body.len());
            let sent: Vec<String> = java(&["send", &f.topic, codec, &key, &body]).await?;
            let find = || inbox.deliveries().into_iter().find(|each| each.id() == sent[0]);
            await_value("whether it came", true, || find().is_some()).await?;
            let read = find().expect("it came");
            assert_eq!(
                (read.tag(), read.flag(), read.property("name")),
                (Some("tag"), 7, Some("值"))
            );
            assert_eq!(
                (Vec::from_iter(read.keys()), read.body()),
                (vec!["k1", "k2"], &body.into())
            );

            let same_key = f.producer().await?.send(f.message(0).sharding_key(key)).await?;
            assert_eq!(same_key.queue().id().to_string(), sent[1]);
        }
    }
    Ok(())
}

/// A queue's id, and an offset in it.
type Place = (u32, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum By {
    Java,
    Rust,
}

/// A Java member, and the Rust members that come and go beside it.
struct Group {
    f: Fixture,
    java: JavaMember,
    inbox: Inbox,
    sent: BTreeSet<Place>,
}

impl Group {
    async fn start(f: &Fixture, mode: &str) -> Result<Self> {
        f.create_topic(QUEUES).await?;
        let java = JavaMember::join(&f.topic, &f.group, mode, "average").await?;
        Ok(Self { f: f.clone(), java, inbox: Inbox::default(), sent: BTreeSet::new() })
    }

    /// All that the members have handled, in the order of time.
    async fn handled(&self) -> Result<Vec<(Place, By)>> {
        let java = self.java.received().await?.into_iter();
        let mut all = Vec::from_iter(java.map(|m| (m.micros, (m.queue, m.offset), By::Java)));
        for (at, delivery) in self.inbox.arrivals() {
            let micros = at.duration_since(SystemTime::UNIX_EPOCH)?.as_micros();
            all.push((micros, (delivery.queue().id(), delivery.offset()), By::Rust));
        }
        Ok(sorted(all).into_iter().map(|(_, place, by)| (place, by)).collect())
    }

    /// Sends a message to each queue.
    async fn send(&self) -> Result<Vec<Place>> {
        let place = |receipt: &Receipt| (receipt.queue().id(), receipt.offset());
        Ok(self.f.send(0..QUEUES.into()).await?.iter().map(place).collect())
    }

    /// Keeps sending while members change, and returns once nothing that was sent is missing.
    async fn under_traffic<T>(&mut self, change: impl Future<Output = Result<T>>) -> Result<T> {
        let mut change = std::pin::pin!(futures_util::future::maybe_done(change));
        let outcome = loop {
            let (sent, ()) = tokio::join!(self.send(), async {
                tokio::select! { () = &mut change => {}, () = sleep(Duration::from_millis(50)) => {} }
            });
            self.sent.extend(sent?);
            if let Some(outcome) = change.as_mut().take_output() {
                break outcome?;
            }
        };
        self.await_no_gap().await?;
        Ok(outcome)
    }

    async fn await_no_gap(&self) -> Result<()> {
        await_equal("what is missing", Vec::new(), || async {
            let handled =
                BTreeSet::from_iter(self.handled().await?.iter().map(|(place, _)| *place));
            Ok(Vec::from_iter(self.sent.difference(&handled).copied()))
        })
        .await
    }

    /// Java starts alone, Rust joins and leaves, and joins again to see Java leave.
    async fn change_members(&mut self, is_ordered: bool) -> Result<()> {
        let (f, inbox) = (self.f.clone(), self.inbox.clone());
        let java = JavaMember { id: self.java.id.clone() };
        let await_shares = async |rust: Option<&PushConsumer>, expected: Vec<Vec<u32>>| {
            await_equal("the shares", expected, || async {
                let rust = rust.map(|rust| f.ids(rust.queues()));
                Ok(sorted(rust.into_iter().chain([java.queues().await?])))
            })
            .await
        };
        let join = async || {
            let consumer = f.consumer().await?;
            let consumer = if is_ordered { consumer.ordered() } else { consumer };
            let consumer = consumer.start(inbox.handler()).await?;
            await_shares(Some(&consumer), vec![vec![0, 1], vec![2, 3]]).await?;
            Ok(consumer)
        };
        self.under_traffic(await_shares(None, vec![vec![0, 1, 2, 3]])).await?;

        let rust = self.under_traffic(join()).await?;
        self.check_no_overlap(f.ids(rust.queues())).await?;
        self.under_traffic(async {
            rust.close().await?;
            await_shares(None, vec![vec![0, 1, 2, 3]]).await
        })
        .await?;
        self.check_no_overlap(Vec::new()).await?;

        let rust = self.under_traffic(join()).await?;
        self.under_traffic(async {
            java.leave().await?;
            await_value("the share", vec![0, 1, 2, 3], || f.ids(rust.queues())).await
        })
        .await?;
        self.check_no_overlap(vec![0, 1, 2, 3]).await
    }

    /// Once shares have settled, each message goes to its queue's holder and to nobody else.
    async fn check_no_overlap(&mut self, rust_queues: Vec<u32>) -> Result<()> {
        let mut fresh = Vec::new();
        for _ in 0..10 {
            fresh.extend(self.send().await?);
        }
        self.sent.extend(&fresh);
        self.await_no_gap().await?;
        let handled = self.handled().await?.into_iter().filter(|(place, _)| fresh.contains(place));
        let holder = |queue| if rust_queues.contains(&queue) { By::Rust } else { By::Java };
        assert_eq!(sorted(handled), sorted(fresh.iter().map(|&place| (place, holder(place.0)))));
        Ok(())
    }
}

async fn one_group(f: Fixture) -> Result<()> {
    Group::start(&f, "concurrent").await?.change_members(false).await
}

/// Under locks, order holds while a queue changes hands, and Rust hands one over without a repeat.
/// Java does not wait for its last commit before it unlocks, so Rust may repeat what Java handled.
async fn one_ordered_group(f: Fixture) -> Result<()> {
    let mut group = Group::start(&f, "ordered").await?;
    group.change_members(true).await?;
    let (mut last_by, mut first_times) = (BTreeMap::new(), Vec::new());
    for (place, by) in group.handled().await? {
        match last_by.insert(place, by) {
            None => first_times.push(place),
            Some(earlier) => {
                assert_eq!((earlier, by), (By::Java, By::Rust), "{place:?} came twice")
            }
        }
    }
    first_times.sort_by_key(|&(queue, _)| queue);
    assert_eq!(first_times, Vec::from_iter(group.sent));
    Ok(())
}

/// Rust members take what Java's rule would give them, and leave the Java member the rest.
async fn allocate_alike(f: Fixture, name: &str, rule: Allocation) -> Result<()> {
    f.create_topic(13).await?;
    let member = JavaMember::join(&f.topic, &f.group, "concurrent", name).await?;
    // The last two sort the other way round by code point.
    let ids = ["0", "m10", "m9", "😀", "\u{FF5E}"];
    let mut consumers = Vec::new();
    for id in ids {
        let client = f.connect(Client::builder().client_id(id)).await?;
        let consumer = client.consumer(&f.group).subscribe(&f.topic, "*").allocation(rule.clone());
        consumers.push(consumer.start(Inbox::default().handler()).await?);
    }
    let everyone = [&ids[..], &[&member.id]].concat();
    let mut expected: Vec<Vec<u32>> = Vec::new();
    for id in &everyone {
        expected.push(java(&[&["allocate", name, &f.topic, "13", id], &*everyone].concat()).await?);
    }
    assert_eq!(sorted(expected.concat()), sorted(0..13));
    await_equal("the shares", expected, || async {
        let rust = consumers.iter().map(|consumer| f.ids(consumer.queues()));
        Ok(Vec::from_iter(rust.chain([member.queues().await?])))
    })
    .await?;
    member.leave().await
}

async fn average(f: Fixture) -> Result<()> {
    allocate_alike(f, "average", Allocation::average()).await
}

async fn circle(f: Fixture) -> Result<()> {
    allocate_alike(f, "circle", Allocation::circle()).await
}

async fn consistent_hash(f: Fixture) -> Result<()> {
    allocate_alike(f, "consistent-hash", Allocation::consistent_hash(10)).await
}
