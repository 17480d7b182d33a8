//! Figures about queues and groups: their bounds, times, progress and rates.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kerolox_message::{QueueOffset, Timestamp};
use parking_lot::Mutex;

use crate::ledger::Ledger;
use crate::offsets::Offsets;
use crate::state::{GroupId, Queue, QueueId};
use crate::{Error, Name};

/// Rates are averages over this long.
const WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub min: QueueOffset,
    /// The offset that the next message gets.
    pub max: QueueOffset,
    /// When the newest message was stored, if there has been one.
    pub last_stored_at: Option<Timestamp>,
}

impl From<Queue> for Bounds {
    fn from(Queue { min, max, ceiling, .. }: Queue) -> Self {
        Self { min, max, last_stored_at: (max.0 > 0).then_some(ceiling.stored_at) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicStats {
    /// By queue number.
    pub queues: Vec<Bounds>,
    pub messages_per_second: f64,
}

/// Where a group stands in one queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub topic: Name,
    pub queue: u32,
    pub max: QueueOffset,
    pub committed: Option<QueueOffset>,
    /// How far it has pulled, if it has pulled lately.
    pub pulled: Option<QueueOffset>,
    /// When the last message before `committed` was stored, if that is retained.
    pub last_consumed_stored_at: Option<Timestamp>,
    pub messages_per_second: f64,
}

/// Which end of the messages stored at one time a search gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    /// The first stored at or after the time, or else the queue's end.
    Lower,
    /// The last stored at or before the time, or else the queue's start.
    Upper,
}

/// What one group has pulled from one queue, counted in two windows: the running one and the last.
#[derive(Clone, Copy)]
struct Meter {
    next: QueueOffset,
    window_start: Timestamp,
    counts: [u64; 2],
}

impl Meter {
    fn at(mut self, now: Timestamp) -> Self {
        let windows = now.since(self.window_start).as_secs() / WINDOW.as_secs();
        if windows > 0 {
            self.counts = [0, if windows == 1 { self.counts[0] } else { 0 }];
            self.window_start = self.window_start + Duration::from_secs(windows * WINDOW.as_secs());
        }
        self
    }

    /// Takes the part of the last window that still counts to have been even.
    fn rate(self, now: Timestamp) -> f64 {
        let Self { window_start, counts: [running, last], .. } = self.at(now);
        let elapsed = now.since(window_start).div_duration_f64(WINDOW);
        (running as f64 + last as f64 * (1.0 - elapsed)) / WINDOW.as_secs_f64()
    }
}

#[derive(Clone)]
pub struct Stats {
    ledger: Ledger,
    offsets: Offsets,
    meters: Arc<Mutex<HashMap<(GroupId, QueueId), Meter>>>,
}

impl Stats {
    pub(crate) fn new(ledger: Ledger, offsets: Offsets) -> Self {
        Self { ledger, offsets, meters: Arc::default() }
    }

    pub(crate) fn note_pull(
        &self,
        group: GroupId,
        queue: QueueId,
        next: QueueOffset,
        count: usize,
    ) {
        let now = self.ledger.now();
        let mut meters = self.meters.lock();
        let meter = meters.entry((group, queue)).or_insert(Meter {
            next,
            window_start: now,
            counts: [0; 2],
        });
        *meter = Meter { next, ..meter.at(now) };
        meter.counts[0] += count as u64;
    }

    /// Forgets the readers that have stopped.
    pub(crate) fn expire(&self) {
        let now = self.ledger.now();
        self.meters.lock().retain(|_, meter| now.since(meter.window_start) < 2 * WINDOW);
    }

    /// A queue that does not exist counts as empty, as clients expect.
    pub fn bounds(&self, topic: &str, queue: u32) -> Bounds {
        self.id(topic, queue)
            .map(|id| self.ledger.state().queues.get(id).into())
            .unwrap_or_default()
    }

    /// When the oldest retained message was stored.
    pub async fn earliest_time(&self, topic: &str, queue: u32) -> Result<Option<Timestamp>, Error> {
        let Some(id) = self.id(topic, queue) else { return Ok(None) };
        let min = self.bounds(topic, queue).min;
        self.ledger
            .blocking(move |ledger| Ok(ledger.slot(id, min)?.map(|slot| slot.stored_at)))
            .await
    }

    pub async fn offset_at(
        &self,
        topic: &str,
        queue: u32,
        time: Timestamp,
        boundary: Boundary,
    ) -> Result<QueueOffset, Error> {
        let Some(id) = self.id(topic, queue) else { return Ok(QueueOffset(0)) };
        let search = move |ledger: &Ledger| match boundary {
            Boundary::Lower => Ok(ledger.search(id, |slot| slot.stored_at < time)?),
            Boundary::Upper => {
                let after = ledger.search(id, |slot| slot.stored_at <= time)?;
                Ok(QueueOffset(after.0.saturating_sub(1)).max(ledger.state().queues.get(id).min))
            }
        };
        self.ledger.blocking(search).await
    }

    pub async fn topic(&self, name: &str) -> Result<TopicStats, Error> {
        let (topic, count) = {
            let state = self.ledger.state();
            let topic = state.catalog.topic(name)?;
            (topic.id, topic.config.queue_count())
        };
        let gather = move |ledger: &Ledger| {
            let since = ledger.now() - WINDOW;
            let (mut queues, mut recent) = (Vec::new(), 0);
            for id in (0..count).map(|number| topic.queue(number)) {
                let bounds = Bounds::from(ledger.state().queues.get(id));
                if bounds.last_stored_at >= Some(since) {
                    recent += bounds
                        .max
                        .0
                        .saturating_sub(ledger.search(id, |slot| slot.stored_at < since)?.0);
                }
                queues.push(bounds);
            }
            Ok(TopicStats { queues, messages_per_second: recent as f64 / WINDOW.as_secs_f64() })
        };
        self.ledger.blocking(gather).await
    }

    /// A group's standing in each readable queue of `topics`, or with none named, of each topic
    /// that it has committed in. Topics that do not exist are left out.
    pub async fn progress(
        &self,
        group: &str,
        mut topics: Vec<Name>,
    ) -> Result<Vec<Standing>, Error> {
        self.offsets.flush().await;
        let group_id = self.ledger.state().catalog.find_group(group).map(|group| group.id);
        if let Some(id) = group_id.filter(|_| topics.is_empty()) {
            let state = self.ledger.state();
            let names =
                state.progress.topics_of(id).filter_map(|topic| state.catalog.topic_by_id(topic));
            topics.extend(names.map(|(name, _)| name.clone()));
        }
        topics.sort_unstable();
        topics.dedup();

        let (stats, group) = (self.clone(), group.to_owned());
        let gather = move |ledger: &Ledger| {
            let mut standings = Vec::new();
            for name in topics {
                let topic = ledger
                    .state()
                    .catalog
                    .find_topic(&name)
                    .map(|topic| (topic.id, topic.config.read_queues));
                let Some((topic, count)) = topic else { continue };
                for queue in (0..count).map(|number| topic.queue(number)) {
                    standings.push(stats.standing(&group, group_id, &name, queue)?);
                }
            }
            Ok(standings)
        };
        self.ledger.blocking(gather).await
    }

    fn standing(
        &self,
        group: &str,
        group_id: Option<GroupId>,
        topic: &Name,
        queue: QueueId,
    ) -> Result<Standing, Error> {
        let committed = self.offsets.committed(group, topic, queue.number);
        let last_consumed = match committed.and_then(|offset| offset.0.checked_sub(1)) {
            Some(offset) => self.ledger.slot(queue, QueueOffset(offset))?,
            None => None,
        };
        let meter = group_id.and_then(|group| self.meters.lock().get(&(group, queue)).copied());
        Ok(Standing {
            topic: topic.clone(),
            queue: queue.number,
            max: self.ledger.state().queues.get(queue).max,
            committed,
            pulled: meter.map(|meter| meter.next),
            last_consumed_stored_at: last_consumed.map(|slot| slot.stored_at),
            messages_per_second: meter.map_or(0.0, |meter| meter.rate(self.ledger.now())),
        })
    }

    fn id(&self, topic: &str, queue: u32) -> Option<QueueId> {
        Some(self.ledger.state().catalog.find_topic(topic)?.id.queue(queue))
    }
}
