//! Mixed commands, passing time and crashes at any point, checked against a model.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use kerolox_broker::Error;
use kerolox_broker::topics::TopicConfig;
use kerolox_message::{QueueOffset, Timestamp};
use kerolox_store::LogError;

use crate::fixture::*;

const TOPICS: [&str; 2] = ["orders", "refunds"];
const RETENTION: Duration = HOUR;

/// Less than retention, so that the model sees each delayed message before it expires.
const ROUND_TIME_MAX: Duration = Duration::from_secs(55 * 60);

const LEVELS: [(u32, u32); 4] = [(1, 1), (14, 600), (17, 3600), (18, 7200)];

#[derive(Default)]
struct Queue {
    /// Each body that was sent here, acknowledged or not, and the earliest it may be stored.
    sent: BTreeMap<String, Timestamp>,
    /// The bodies whose offset a receipt or a read has shown.
    placed: BTreeMap<u64, String>,
    /// Acknowledged delayed messages that no read has shown yet.
    awaited: BTreeSet<String>,
    /// What the committed offset may be. Empty before the first commit.
    commits: Vec<Option<QueueOffset>>,
}

impl Queue {
    fn place(&mut self, offset: u64, body: &str) {
        let known = self.placed.entry(offset).or_insert_with(|| body.into());
        assert_eq!(known, body, "two messages have offset {offset}");
    }

    /// Checks all that the queue holds, and says whether all that is due has arrived.
    async fn check(&mut self, f: &Fixture, topic: &str, number: u32) -> bool {
        let found = f.read(topic, number).await;
        for message in &found {
            let earliest = self.sent.get(&message.body).expect("a message was never sent here");
            assert!(message.stored_at >= *earliest, "a message came early");
            self.place(message.offset, &message.body);
            self.awaited.remove(&message.body);
        }
        let bodies: BTreeSet<_> = self.placed.values().collect();
        assert_eq!(bodies.len(), self.placed.len(), "a message is there twice");

        let retained = f.offsets_in(topic, number);
        for (offset, body) in &self.placed {
            let is_there = found.iter().any(|message| message.offset == *offset);
            let has_expired = *offset < retained.start && self.sent[body] < f.now() - RETENTION;
            assert!(is_there || has_expired, "offset {offset} of {topic} {number} is lost");
        }
        let committed = f.offsets.committed("billing", topic, number);
        assert!(
            self.commits.contains(&committed) || self.commits.is_empty() && committed.is_none()
        );
        self.commits = vec![committed];
        self.awaited.iter().all(|body| self.sent[body] > f.now())
    }
}

#[derive(Default)]
struct Topic {
    queues: [Queue; 2],
    must_exist: bool,
}

#[derive(Default)]
struct Model {
    topics: [Topic; 2],
    bodies: u64,
}

impl Model {
    async fn check(&mut self, f: &Fixture) {
        for (name, topic) in TOPICS.into_iter().zip(&mut self.topics) {
            if f.route(name).is_none() {
                assert!(!topic.must_exist, "topic {name} is lost");
                *topic = Topic::default();
                f.put_topic(name, 2).await;
            }
            topic.must_exist = true;
            for (number, queue) in (0..).zip(&mut topic.queues) {
                f.until("all that is due arrives", async || queue.check(f, name, number).await)
                    .await;
            }
        }
    }

    async fn step(&mut self, f: &Fixture, end: Timestamp, rng: &mut Rng) -> Result<(), Error> {
        let (which, number) = (rng.usize(..2), rng.u32(..2));
        let (name, topic) = (TOPICS[which], &mut self.topics[which]);
        let queue = &mut topic.queues[number as usize];
        let mut bodies = |count, size| {
            self.bodies += count;
            numbered(self.bodies - count..self.bodies, size)
        };
        match rng.u8(..100) {
            0..45 => {
                let bodies = match rng.u8(..20) {
                    0 => bodies(rng.u64(100..300), 1),
                    _ => bodies(rng.u64(1..4), rng.usize(..1500)),
                };
                queue.sent.extend(bodies.iter().map(|body| (body.clone(), f.now())));
                let batch: Vec<_> = bodies.iter().map(|body| entry(body.as_bytes(), "")).collect();
                let first = f.sends.send(&request(name, number, &batch)).await?.offset.0;
                (first..).zip(&bodies).for_each(|(offset, body)| queue.place(offset, body));
            }
            45..65 => {
                let (level, seconds) = LEVELS[rng.usize(..LEVELS.len())];
                let body = bodies(1, rng.usize(..1500)).remove(0);
                queue.sent.insert(body.clone(), f.now() + seconds * SECOND);
                f.try_send(name, number, &body, &delay(level)).await?;
                queue.awaited.insert(body);
            }
            65..78 => {
                let offset = QueueOffset(rng.u64(..1000));
                queue.commits.resize(queue.commits.len().max(1), None);
                queue.commits.push(Some(offset));
                f.offsets.commit("billing", name, number, offset).await?.durable().await?;
                queue.commits = vec![Some(offset)];
            }
            78..80 => {
                topic.must_exist = false;
                f.topics.delete(name).await?;
                *topic = Topic::default();
                f.topics.put(name, TopicConfig::with_queues(2), Vec::new()).await?;
                topic.must_exist = true;
            }
            _ => {
                f.advance((rng.u32(..40) * MINUTE).min(end.since(f.now())));
                f.nudge().await;
            }
        }
        Ok(())
    }
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_repeated_or_damaged() {
    each_seed(25, async |rng| {
        let mut f = Fixture::with(|settings| {
            settings.retention = RETENTION;
            settings.store.segment_bytes = rng.u64(1000..10_000);
            settings.store.checkpoint_bytes = 1 << rng.u8(11..20);
        })
        .await;
        let mut model = Model::default();
        for _ in 0..8 {
            model.check(&f).await;
            let stop =
                [Stop::Clean, Stop::Kill, Stop::PowerCut(rng.u64(..))][rng.usize(..5).min(2)];
            if !matches!(stop, Stop::Clean) {
                f.disk.lose_power_after(rng.u64(..200));
            }
            let end = f.now() + ROUND_TIME_MAX;
            for _ in 0..25 {
                match model.step(&f, end, rng).await {
                    Ok(()) => {}
                    Err(Error::Log(LogError::Failed(_))) => break,
                    Err(cause) => panic!("{cause}"),
                }
            }
            f.restart(stop).await;
        }
        model.check(&f).await;
        f.advance(2 * HOUR);
        model.check(&f).await;
    })
    .await;
}
