//! The one set of traffic counters: what enters each topic, and what each group is given of it.
//!
//! A message counts as in when it enters its queue, so a timer counts when it is due and a
//! transaction when it commits. The state adds those up by topic, and they are collected from
//! there each second and for each question. So a send takes no lock and reads no clock for this.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kerolox_message::{QueueOffset, Timestamp};
use parking_lot::{Mutex, MutexGuard};

use super::meter::{Count, Flow, Meter};
use crate::Name;
use crate::ledger::Ledger;
use crate::state::{GroupId, Reader, TopicId};

/// Of topics, and again of a group's topics. Further traffic counts only for the whole broker.
const METERS_MAX: usize = 100_000;

/// How long it is remembered how far a reader has pulled.
const PULL_MEMORY: Duration = Duration::from_secs(120);

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const DAY_MILLIS: u64 = 86_400_000;

/// A listing holds the locks for this many meters at a time.
const PAGE: usize = 1024;

/// The traffic of the whole broker.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub since: Timestamp,
    pub incoming: Flow,
    pub outgoing: Flow,
    /// Each look into a queue counts as one message here, whatever it found.
    pub reads: Flow,
    /// The totals, in and out, when yesterday and today began in UTC.
    pub at_midnights: [(Count, Count); 2],
}

#[derive(Default)]
struct Meters {
    incoming: Meter,
    outgoing: Meter,
    reads: Meter,
    topics: BTreeMap<TopicId, Meter>,
    groups: BTreeMap<(GroupId, TopicId), Meter>,
    pulled: BTreeMap<Reader, (QueueOffset, Timestamp)>,
    /// In days since 1970.
    today: u64,
    at_midnights: [(Count, Count); 2],
    swept_at: Timestamp,
}

#[derive(Clone)]
pub struct Traffic {
    ledger: Ledger,
    since: Timestamp,
    meters: Arc<Mutex<Meters>>,
}

impl Traffic {
    pub(super) fn new(ledger: Ledger) -> Self {
        // What was applied before now is a replay, or came from another leader.
        ledger.state().queues.take_inflow();
        Self { since: ledger.time.steady(), ledger, meters: Arc::default() }
    }

    pub fn totals(&self) -> Totals {
        let (meters, now) = self.current();
        let [incoming, outgoing, reads] = [&meters.incoming, &meters.outgoing, &meters.reads]
            .map(|meter| meter.read(self.since, now));
        Totals { since: self.since, incoming, outgoing, reads, at_midnights: meters.at_midnights }
    }

    /// What has entered a topic. `None` if there is no such topic.
    pub fn of_topic(&self, topic: &str) -> Option<Flow> {
        let topic = self.ledger.state().catalog.find_topic(topic)?.id;
        let (meters, now) = self.current();
        Some(meters.topics.get(&topic).map(|meter| meter.read(self.since, now)).unwrap_or_default())
    }

    /// What a group has been given of a topic, repeats included. `None` if either does not exist.
    pub fn of_group(&self, group: &str, topic: &str) -> Option<Flow> {
        let key = {
            let catalog = &self.ledger.state().catalog;
            (catalog.find_group(group)?.id, catalog.find_topic(topic)?.id)
        };
        let (meters, now) = self.current();
        Some(meters.groups.get(&key).map(|meter| meter.read(self.since, now)).unwrap_or_default())
    }

    /// The topics that have had traffic in the last day, the oldest topic first.
    pub fn topics(&self) -> Vec<(Name, Flow)> {
        self.list(
            |meters| &meters.topics,
            |ledger, topic| Some(ledger.state().catalog.topic_by_id(topic)?.0.clone()),
        )
    }

    /// The same for each group and topic.
    pub fn groups(&self) -> Vec<((Name, Name), Flow)> {
        self.list(
            |meters| &meters.groups,
            |ledger, (group, topic)| {
                let catalog = &ledger.state().catalog;
                Some((catalog.group_name(group)?.clone(), catalog.topic_by_id(topic)?.0.clone()))
            },
        )
    }

    fn list<K: Copy + Ord, N>(
        &self,
        table: impl Fn(&Meters) -> &BTreeMap<K, Meter>,
        name: impl Fn(&Ledger, K) -> Option<N>,
    ) -> Vec<(N, Flow)> {
        let mut flows = Vec::new();
        let mut next = table(&self.current().0).keys().next().copied();
        while let Some(first) = next {
            let (meters, now) = self.current();
            let mut rest = table(&meters).range(first..);
            flows
                .extend(rest.by_ref().take(PAGE).map(|(&key, it)| (key, it.read(self.since, now))));
            next = rest.next().map(|(&key, _)| key);
            MutexGuard::unlock_fair(meters);
        }
        flows.into_iter().filter_map(|(key, flow)| Some((name(&self.ledger, key)?, flow))).collect()
    }

    /// Notes a look into a queue, which took the reader to `next`.
    pub(crate) fn note_read(
        &self,
        reader @ (group, queue): Reader,
        next: QueueOffset,
        count: Count,
    ) {
        let now = self.ledger.time.steady();
        let meters = &mut *self.meters.lock();
        meters.reads.add(Count { messages: 1, bytes: 0 }, now);
        meters.pulled.insert(reader, (next, now));
        if count.messages > 0 {
            meters.outgoing.add(count, now);
            add(&mut meters.groups, (group, queue.topic), count, now);
        }
    }

    /// How far a reader has pulled, if it has pulled lately.
    pub(super) fn pulled(&self, reader: Reader) -> Option<QueueOffset> {
        self.meters.lock().pulled.get(&reader).map(|&(next, _)| next)
    }

    /// Call this each second.
    pub(super) fn tick(&self) {
        let (mut meters, now) = self.current();
        if (meters.swept_at..meters.swept_at + SWEEP_INTERVAL).contains(&now) {
            return;
        }
        meters.swept_at = now;
        let state = || self.ledger.state();
        meters.pulled.retain(|_, &mut (_, at)| now.since(at) < PULL_MEMORY);
        meters.topics.retain(|&id, meter| !meter.is_idle(now) && state().catalog.has_topic(id));
        meters.groups.retain(|&(group, topic), meter| {
            !meter.is_idle(now) && state().catalog.has_both(group, topic)
        });
    }

    /// The meters, with all that has come in so far.
    fn current(&self) -> (MutexGuard<'_, Meters>, Timestamp) {
        let (mut meters, now) = (self.meters.lock(), self.ledger.time.steady());
        let today = now.0 / DAY_MILLIS;
        if today > meters.today {
            let totals = (meters.incoming.total(), meters.outgoing.total());
            let is_next = today == meters.today + 1;
            meters.at_midnights = [if is_next { meters.at_midnights[1] } else { totals }, totals];
            meters.today = today;
        }
        let inflow = self.ledger.state().queues.take_inflow();
        for (topic, count) in inflow {
            meters.incoming.add(count, now);
            add(&mut meters.topics, topic, count, now);
        }
        (meters, now)
    }
}

fn add<K: Ord>(meters: &mut BTreeMap<K, Meter>, key: K, count: Count, now: Timestamp) {
    if meters.len() < METERS_MAX || meters.contains_key(&key) {
        meters.entry(key).or_default().add(count, now);
    }
}
