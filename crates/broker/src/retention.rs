//! Retention, in three steps, each a command:
//!
//! 1. *Expire* raises each queue's minimum offset past what is too old or too much.
//! 2. *Move* copies held and leased messages out of the segments that are due to go.
//! 3. *Trim* gives up the segments that nothing refers to any more. The store removes their files.
//!
//! Commands only ever add references to their own bytes, or to queued messages. So a part of the log that a scan finds
//! unused stays unused, though the scan lets commits go on between its pages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kerolox_message::{Position, Timestamp};
use kerolox_store::{Commands, Priority, StoreError};
use tracing::error;

use crate::Error;
use crate::format::command::Command;
use crate::ledger::Ledger;
use crate::state::{Floor, Queue, QueueId, Reason, State, TopicId};

/// How often the log's size is checked. A fast disk adds a few hundred MiB in this time.
const TICK: Duration = Duration::from_millis(500);

/// How often queues are checked against their age and their topic's size.
const SCAN_INTERVAL: Duration = Duration::from_secs(10);

/// A scan holds the state's lock for this many queues at a time.
const PAGE_QUEUES: usize = 4096;

const MOVE_MESSAGES_MAX: usize = 1024;
const MOVE_BYTES_MAX: usize = 2 << 20;

pub(crate) struct Retention {
    ledger: Ledger,
    /// Set to have the next tick scan.
    is_hurried: Arc<AtomicBool>,
    last_scan: Timestamp,
    last_cut: Position,
}

/// Messages stored before this time, or lying before this position, expire.
#[derive(Clone, Copy)]
struct Horizon {
    time: Timestamp,
    position: Position,
}

impl Horizon {
    fn is_past(self, floor: Floor) -> bool {
        floor.stored_at < self.time || floor.position < self.position
    }
}

impl Retention {
    pub fn new(ledger: Ledger, is_hurried: Arc<AtomicBool>) -> Self {
        Self { ledger, is_hurried, last_scan: Timestamp(0), last_cut: Position(0) }
    }

    pub async fn run(mut self) {
        loop {
            tokio::time::sleep(TICK).await;
            let (now, cut) = (self.ledger.now(), size_cut(&self.ledger));
            let is_recent = (self.last_scan..self.last_scan + SCAN_INTERVAL).contains(&now);
            let is_hurried = self.is_hurried.swap(false, Ordering::Relaxed);
            if is_recent && !is_hurried && cut <= self.last_cut {
                continue;
            }
            (self.last_scan, self.last_cut) = (now, cut);
            match self.pass(now, cut).await {
                // The log reports its own failures.
                Ok(()) | Err(Error::Log(_)) => {}
                Err(cause) => error!("old messages cannot be removed: {cause}"),
            }
        }
    }

    async fn pass(&self, now: Timestamp, cut: Position) -> Result<(), Error> {
        let ledger = &self.ledger;
        let expiries = ledger.blocking(move |ledger| Ok(expiries(ledger, now, cut)?)).await?;
        ledger.commit(expiries).await?;

        let unqueued = ledger.blocking(|ledger| Ok(first_queued_segment(ledger))).await?;
        if unqueued <= ledger.state().extent().start {
            return Ok(());
        }
        // Even if not all can be moved, say on a full disk, what lies before the rest can go.
        let horizon = Horizon { time: now - ledger.settings.retention, position: cut };
        let moved =
            self.copy_leased(unqueued, now).await.and(self.move_held(unqueued, horizon, now).await);
        let first_needed = move |ledger: &Ledger| {
            let held = ledger.shared.held.lying_before(unqueued, 1)?.pop().map(|held| held.span);
            let state = ledger.state();
            let spans =
                state.progress.leases.lying_before(unqueued).map(|(.., span)| span).chain(held);
            Ok(spans.map(|span| span.position).min().unwrap_or(unqueued))
        };
        let start = ledger.reader.segment_around(ledger.blocking(first_needed).await?).0;
        if start > ledger.state().extent().start {
            ledger.commit([Command::Trim { start }]).await?;
        }
        moved
    }

    /// Makes held copies of the leased messages that lie before `before`.
    async fn copy_leased(&self, before: Position, now: Timestamp) -> Result<(), Error> {
        let mut leased: Vec<_> = self.ledger.state().progress.leases.lying_before(before).collect();
        while !leased.is_empty() {
            let plan = move |ledger: &Ledger| {
                let mut commands = Commands::default();
                while commands.size() < MOVE_BYTES_MAX
                    && let Some(((group, queue), offset, span)) = leased.pop()
                {
                    // Copied unchecked, as in a move.
                    let sealed = ledger.reader.read_span(span)?;
                    Command::Hold {
                        queue,
                        reason: Reason::Leased { group, offset },
                        due: now,
                        at: now,
                    }
                    .add_with_records(&mut commands, |out| out.extend_from_slice(&sealed));
                }
                Ok((commands, leased))
            };
            let commands;
            (commands, leased) = self.ledger.blocking(plan).await?;
            self.ledger.propose(commands, Priority::Move).outcomes().await?;
        }
        Ok(())
    }

    /// A held message is moved only when a queued one in its place would have expired, so at most
    /// once in each period of retention.
    async fn move_held(
        &self,
        before: Position,
        horizon: Horizon,
        now: Timestamp,
    ) -> Result<(), Error> {
        let plan = move |ledger: &Ledger| {
            let mut commands = Commands::default();
            for held in ledger.shared.held.lying_before(before, MOVE_MESSAGES_MAX)? {
                let floor =
                    Floor { position: held.span.position, stored_at: held.written_at, bytes: 0 };
                if !horizon.is_past(floor) || commands.size() >= MOVE_BYTES_MAX {
                    break;
                }
                // Copied unchecked with its checksum, so a damaged one stays so and pins nothing.
                let sealed = ledger.reader.read_span(held.span)?;
                Command::Move { id: held.id, at: now }
                    .add_with_records(&mut commands, |out| out.extend_from_slice(&sealed));
            }
            Ok(commands)
        };
        loop {
            let commands = self.ledger.blocking(plan).await?;
            if commands.is_empty() {
                return Ok(());
            }
            self.ledger.propose(commands, Priority::Move).outcomes().await?;
        }
    }
}

/// The start of the oldest segment that the cap on the log's size lets stay.
fn size_cut(ledger: &Ledger) -> Position {
    let Some(cap) = ledger.settings.retention_bytes else { return Position(0) };
    let state = ledger.state();
    // Held messages do not count, or enough of them would be moved round for ever.
    let excess = state.extent().end.0.saturating_sub(cap.saturating_add(state.holds.bytes()));
    drop(state);
    match ledger.reader.segment_around(Position(excess)) {
        (start, Some(next)) if start.0 < excess && start >= ledger.state().extent().start => next,
        (start, _) => start,
    }
}

/// Visits the queues that hold a message.
pub(crate) fn scan(ledger: &Ledger, mut visit: impl FnMut(&State, QueueId, &Queue)) {
    let mut next = Some(TopicId(0).queue(0));
    while let Some(first) = next {
        let state = ledger.state();
        let mut queues = state.queues.from(first);
        let page = queues.by_ref().take(PAGE_QUEUES);
        page.filter(|(_, queue)| !queue.is_empty())
            .for_each(|(id, queue)| visit(&state, id, queue));
        next = queues.next().map(|(id, _)| id);
    }
}

fn first_queued_segment(ledger: &Ledger) -> Position {
    let mut first = ledger.state().extent().end;
    scan(ledger, |_, _, queue| first = first.min(queue.floor.position));
    ledger.reader.segment_around(first).0
}

fn expiries(ledger: &Ledger, now: Timestamp, cut: Position) -> Result<Vec<Command>, StoreError> {
    /// The queues of one topic that may have something to expire.
    struct Candidates {
        topic: TopicId,
        horizon: Horizon,
        bytes_max: Option<u64>,
        queues: Vec<(QueueId, Queue)>,
    }
    let mut topics: Vec<Candidates> = Vec::new();
    scan(ledger, |state, id, queue| {
        if topics.last().is_none_or(|last| last.topic != id.topic) {
            topics.pop_if(|last| last.queues.is_empty());
            let config = state.catalog.topic_by_id(id.topic).map(|(_, topic)| &topic.config);
            let age =
                config.and_then(|config| config.retention()).unwrap_or(ledger.settings.retention);
            topics.push(Candidates {
                topic: id.topic,
                horizon: Horizon { time: now - age, position: cut },
                bytes_max: config.and_then(|config| config.retention_bytes()),
                queues: Vec::new(),
            });
        }
        if let Some(last) = topics
            .last_mut()
            .filter(|last| last.bytes_max.is_some() || last.horizon.is_past(queue.floor))
        {
            last.queues.push((id, *queue));
        }
    });

    let mut expiries = Vec::new();
    for Candidates { mut horizon, bytes_max, queues, .. } in topics {
        if let Some(bytes_max) = bytes_max {
            horizon.position = horizon.position.max(topic_cut(ledger, &queues, bytes_max)?);
        }
        for (id, queue) in queues.iter().filter(|(_, queue)| horizon.is_past(queue.floor)) {
            let min = ledger.search(*id, |slot| horizon.is_past(slot.floor()))?.min(queue.max);
            let floor = ledger.slot(*id, min)?.map_or(queue.ceiling, |slot| slot.floor());
            expiries.push(Command::Expire { queue: *id, min, floor });
        }
    }
    Ok(expiries)
}

/// The first position from which the messages of `queues` take at most `bytes_max`.
fn topic_cut(
    ledger: &Ledger,
    queues: &[(QueueId, Queue)],
    bytes_max: u64,
) -> Result<Position, StoreError> {
    let bytes_from = |position: Position| {
        queues.iter().try_fold(0, |sum, (id, queue)| {
            let bytes_before = if position <= queue.floor.position {
                queue.floor.bytes
            } else {
                let first = ledger.search(*id, |slot| slot.span.position < position)?;
                ledger.slot(*id, first)?.map_or(queue.ceiling.bytes, |slot| slot.bytes_before)
            };
            Ok::<_, StoreError>(sum + queue.ceiling.bytes.saturating_sub(bytes_before))
        })
    };
    let ends = queues.iter().map(|(_, queue)| queue.ceiling.position.0);
    let (mut low, mut high) = (0, ends.max().unwrap_or(0));
    if bytes_from(Position(low))? <= bytes_max {
        return Ok(Position(low));
    }
    while low < high {
        let middle = low + (high - low) / 2;
        if bytes_from(Position(middle))? > bytes_max {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    Ok(Position(low))
}
