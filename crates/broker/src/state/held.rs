//! Messages that are in the log but not yet in a queue: timers, retries and half messages.
//!
//! There may be millions, so they live on disk. A held message's id is the position at which it
//! was first written. Retention may move its record forward, and the id stays.

use std::ops::Range;
use std::sync::Arc;

use kerolox_message::Position;
use kerolox_store::{Changes, Checkpoint, Resident, StoreError, Table};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use crate::format::Awaiting;
use crate::format::{Held, Reason};

/// A place in the schedule: a due time, then an id. Equal times keep the order of sending.
pub(crate) type Turn = [u64; 2];

const NO_TURN: Turn = [u64::MAX; 2];

/// The readable side. Its methods may wait for the disk.
#[derive(Clone)]
pub(crate) struct HeldIndex {
    by_position: Table<1, Held>,
    /// The present position of each id that has moved.
    moved: Table<1, Position>,
    schedule: Table<2, ()>,
    alarm: Arc<Alarm>,
}

/// Saves the scheduler from scanning past the turns that it has dealt with.
#[derive(Default)]
struct Alarm {
    /// No turn that needs the scheduler lies before this.
    earliest: Mutex<Turn>,
    moved_up: Notify,
}

impl HeldIndex {
    pub fn get(&self, id: Position) -> Result<Option<Held>, StoreError> {
        let mut position = id;
        loop {
            if let Some(held) = self.by_position.get([position.0])? {
                return Ok((held.id == id).then_some(held));
            }
            // It may move again while this looks.
            match self.moved.get([id.0])? {
                Some(moved_to) if moved_to != position => position = moved_to,
                _ => return Ok(None),
            }
        }
    }

    /// The first `limit` whose records lie before `position`.
    pub fn lying_before(&self, position: Position, limit: usize) -> Result<Vec<Held>, StoreError> {
        self.lying_within(Position(0)..position, limit)
    }

    pub fn lying_within(
        &self,
        part: Range<Position>,
        limit: usize,
    ) -> Result<Vec<Held>, StoreError> {
        let pairs = self.by_position.first([part.start.0]..[part.end.0], limit)?;
        Ok(pairs.into_iter().map(|(_, held)| held).collect())
    }

    /// The first `limit` turns from `first` on.
    pub fn turns(&self, first: Turn, limit: usize) -> Result<Vec<Turn>, StoreError> {
        Ok(self.schedule.first(first..NO_TURN, limit)?.into_iter().map(|(turn, ())| turn).collect())
    }

    pub fn alarm(&self) -> Turn {
        *self.alarm.earliest.lock()
    }

    /// Gives the turn to scan from, and clears the alarm. The caller sets it for what it leaves.
    pub fn take_alarm(&self) -> Turn {
        std::mem::replace(&mut self.alarm.earliest.lock(), NO_TURN)
    }

    pub fn set_alarm(&self, turn: Turn) {
        let mut earliest = self.alarm.earliest.lock();
        if turn < *earliest {
            *earliest = turn;
            self.alarm.moved_up.notify_one();
        }
    }

    pub async fn alarm_moved_up(&self) {
        self.alarm.moved_up.notified().await;
    }
}

pub(crate) struct Holds {
    index: HeldIndex,
    /// The size of all held records.
    bytes: Resident<(), u64>,
    counts: Resident<(), Awaiting>,
}

impl Holds {
    pub(super) fn restore(checkpoint: &Checkpoint) -> Result<Self, StoreError> {
        let index = HeldIndex {
            by_position: Table::open(checkpoint, "held")?,
            moved: Table::open(checkpoint, "moved")?,
            schedule: Table::open(checkpoint, "schedule")?,
            alarm: Arc::default(),
        };
        let bytes = Resident::load(checkpoint, "held bytes")?;
        Ok(Self { index, bytes, counts: Resident::load(checkpoint, "held counts")? })
    }

    pub(super) fn save(&mut self, changes: &mut Changes) {
        self.index.by_position.save(changes);
        self.index.moved.save(changes);
        self.index.schedule.save(changes);
        self.bytes.save(changes);
        self.counts.save(changes);
    }

    pub(super) fn unsaved_bytes(&self) -> usize {
        200 * self.index.by_position.unsaved_count()
    }

    pub(super) fn index(&self) -> &HeldIndex {
        &self.index
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.get(&()).copied().unwrap_or(0)
    }

    pub fn awaiting(&self) -> Awaiting {
        self.counts.get(&()).copied().unwrap_or_default()
    }

    /// `sign` is 1 for a message that comes, and -1 for one that goes.
    fn tally(&mut self, held: Held, sign: i64) {
        let add = |sum: &mut u64, more: i64| *sum = sum.saturating_add_signed(sign * more);
        add(self.bytes.get_or_default(()), held.span.size.into());
        match held.reason {
            Reason::Timed => add(&mut self.counts.get_or_default(()).time, 1),
            Reason::Half { .. } => add(&mut self.counts.get_or_default(()).decision, 1),
            Reason::Undecided | Reason::Leased { .. } => {}
        }
    }

    pub(super) fn insert(&mut self, held: Held) {
        let Held { id, span, due, .. } = held;
        self.index.by_position.insert([span.position.0], held);
        if span.position != id {
            self.index.moved.insert([id.0], span.position);
        }
        self.index.schedule.insert([due.0, id.0], ());
        self.index.set_alarm([due.0, id.0]);
        self.tally(held, 1);
    }

    pub(super) fn remove(&mut self, id: Position) -> Result<Option<Held>, StoreError> {
        let Some(held) = self.index.get(id)? else { return Ok(None) };
        self.index.by_position.remove([held.span.position.0]);
        if held.span.position != id {
            self.index.moved.remove([id.0]);
        }
        self.index.schedule.remove([held.due.0, id.0]);
        self.tally(held, -1);
        Ok(Some(held))
    }

    /// Readers take no lock, so the new entries go in before the old ones go out.
    pub(super) fn change(
        &mut self,
        id: Position,
        change: impl FnOnce(Held) -> Held,
    ) -> Result<bool, StoreError> {
        let Some(old) = self.index.get(id)? else { return Ok(false) };
        let new = change(old);
        self.insert(new);
        if new.span.position != old.span.position {
            self.index.by_position.remove([old.span.position.0]);
        }
        if new.due != old.due {
            self.index.schedule.remove([old.due.0, id.0]);
        }
        self.tally(old, -1);
        Ok(true)
    }
}
