//! A group's dead letters, and delivering them again.
//!
//! A dead letter cannot be taken out of its topic. So the group [`CURSORS`] has an offset there, and
//! what lies before that has been dealt with. It moves only after the broker has stored the copies,
//! so an interruption repeats a few and loses none.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use kerolox_client::{Delivery, Wire};
use kerolox_message::{Position, name, property};
use kerolox_remoting::protocol::MessageQueue;
use kerolox_remoting::protocol::admin::GroupConfig;
use kerolox_remoting::protocol::offset::CommitOffset;
use kerolox_remoting::protocol::send::SendBack;
use kerolox_remoting::{Frame, request};

use super::cluster::{Cluster, put_group};
use super::progress::{self, Members};
use super::queues::{self, Contents, length};

pub const CURSORS: &str = "kerolox-redrive";

/// Those of one group that have not been dealt with.
pub struct DeadLetters(Vec<(MessageQueue, Range<u64>)>);

impl DeadLetters {
    pub async fn of(cluster: &Cluster, group: &str) -> Self {
        let topic = name::dead_letter_topic(group);
        let contents = Contents::of(cluster, &topic).await;
        if contents.messages() == 0 {
            return Self(Vec::new());
        }
        let cursors = progress::of(cluster, CURSORS, Some(&topic)).await.queues;
        let pending = contents.queues.into_iter().map(|(queue, stats)| {
            let cursor = cursors.get(&queue).map_or(0, |cursor| cursor.consumer_offset.0);
            (queue, stats.offsets().start.max(cursor)..stats.offsets().end)
        });
        Self(pending.collect())
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(_, offsets)| length(offsets)).sum()
    }

    /// The oldest of the first queue, then of the next.
    pub fn first(mut self, mut count: u64) -> Self {
        for (_, offsets) in &mut self.0 {
            offsets.end = offsets.start + length(offsets).min(count);
            count -= length(offsets);
        }
        self
    }

    pub async fn read<T>(self, cluster: &Cluster, keep: impl Fn(Delivery) -> T) -> Result<Vec<T>> {
        let mut kept = Vec::new();
        for (queue, offsets) in self.0 {
            kept.extend(queues::read(cluster, &queue, offsets, &keep).await?);
        }
        Ok(kept)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// Through the group's retry topic, so that no other group gets them.
    ToGroup,
    ToTopic,
    Discard,
}

/// A redrive that has been checked, and has changed nothing yet.
pub struct Redrive {
    /// With its namespace.
    pub group: String,
    pub letters: DeadLetters,
    way: Way,
}

impl Redrive {
    /// Of the oldest `count`.
    pub async fn plan(cluster: &Cluster, group: &str, way: Way, count: u64) -> Result<Self> {
        let (group, configs) = cluster.group(group).await?;
        let letters = DeadLetters::of(cluster, &group).await.first(count);
        if way == Way::ToGroup && letters.count() > 0 {
            let has_retries = configs.values().all(|config| config.retry_queue_nums > 0);
            ensure!(
                has_retries && reads_retries(cluster, &group).await,
                "group {group} does not read a retry topic, as is so for gRPC and POP consumers; \
                 --to-topic sends its dead letters to their original topics, for every group there"
            );
        }
        cluster.check_complete()?;
        Ok(Self { group, letters, way })
    }

    pub async fn run(&self, cluster: &Cluster) -> Result<()> {
        let cursors = GroupConfig { group_name: CURSORS.into(), ..GroupConfig::default() };
        cluster.change_all(put_group(cursors)).await?;
        let (mut count, total) = (0, self.letters.count());
        for (queue, mut offsets) in self.letters.0.iter().cloned() {
            while !offsets.is_empty() {
                let step = async {
                    let end =
                        deliver(cluster, &self.group, &queue, offsets.clone(), self.way).await?;
                    move_cursor(cluster, &queue, end).await.map(|()| end)
                };
                let stopped =
                    || format!("stopped after {count} of {total}; run it again for the rest");
                let end = step.await.with_context(stopped)?;
                (count, offsets.start) = (count + end - offsets.start, end);
            }
        }
        Ok(())
    }
}

async fn reads_retries(cluster: &Cluster, group: &str) -> bool {
    let retries = name::retry_topic(group);
    progress::of(cluster, group, None).await.queues.keys().any(|queue| queue.topic == retries)
        || Members::of(cluster, group).await.subscriptions().any(|(topic, _)| *topic == retries)
}

/// Delivers the first few at `offsets`, and gives the offset after them.
async fn deliver(
    cluster: &Cluster,
    group: &str,
    queue: &MessageQueue,
    offsets: Range<u64>,
    way: Way,
) -> Result<u64> {
    if way == Way::Discard {
        return Ok(offsets.end);
    }
    let letters = queues::pull(cluster, queue, offsets).await?;
    let end = letters.last().context("some have just expired")?.offset() + 1;
    if way == Way::ToTopic {
        // One at a time, which keeps their order.
        for letter in letters {
            let context = format!("{}@{}", letter.queue(), letter.offset());
            let resend = async { cluster.client.producer(CURSORS).send(Wire::anew(letter)?).await };
            resend.await.context(context)?;
        }
    } else {
        let sends = letters.iter().map(|it| cluster.ask(&queue.broker_name, send_back(group, it)));
        try_join_all(sends).await?;
    }
    Ok(end)
}

/// The broker copies it to the retry topic, however often it has failed.
fn send_back(group: &str, letter: &Delivery) -> Frame {
    Frame::new(request::SEND_BACK).with_header(&SendBack {
        group: group.into(),
        position: Position(letter.log_offset()),
        delay_level: Some(1),
        origin_id: Some(letter.id()),
        origin_topic: letter.property(property::RETRY_TOPIC).map(Into::into),
        reconsume_times_max: Some(i32::MAX),
    })
}

async fn move_cursor(cluster: &Cluster, queue: &MessageQueue, offset: u64) -> Result<()> {
    let (group, topic) = (CURSORS.into(), queue.topic.clone());
    let header = CommitOffset { group, topic, queue: queue.queue_id, offset: offset as i64 };
    let request = Frame::new(request::COMMIT_OFFSET).with_header(&header);
    cluster.ask(&queue.broker_name, request).await.map(drop)
}
