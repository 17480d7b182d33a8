//! Which segments exist, and the few of them that are open.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::Bound;
use std::sync::Arc;

use kerolox_message::Position;
use parking_lot::Mutex;

use crate::error::During;
use crate::{Disk, File, StoreError};

const SUFFIX: &str = ".log";

/// Enough for the tail and many readers at other places, and few enough to spare descriptors.
const OPEN_FILES_MAX: usize = 64;

pub(crate) struct Segments {
    pub disk: Arc<dyn Disk>,
    state: Mutex<State>,
}

struct State {
    starts: BTreeSet<Position>,
    /// The most recently used first.
    open: VecDeque<Segment>,
}

#[derive(Clone)]
pub(crate) struct Segment {
    pub start: Position,
    pub file: Arc<dyn File>,
}

pub(super) fn name(start: Position) -> String {
    format!("{:020}{SUFFIX}", start.0)
}

impl Segments {
    /// Finds the segments among a directory's names. Opens none, so a large store starts at once.
    pub fn among(disk: Arc<dyn Disk>, names: &[String]) -> Self {
        let start_of = |file: &String| {
            let start = Position(file.strip_suffix(SUFFIX)?.parse().ok()?);
            (name(start) == *file).then_some(start)
        };
        let starts = names.iter().filter_map(start_of).collect();
        Self { disk, state: Mutex::new(State { starts, open: VecDeque::new() }) }
    }

    pub fn starts(&self) -> Vec<Position> {
        self.state.lock().starts.iter().copied().collect()
    }

    /// The start of the segment that `position` falls in, and of the one after it.
    pub fn around(&self, position: Position) -> (Option<Position>, Option<Position>) {
        let starts = &self.state.lock().starts;
        let mut later = starts.range((Bound::Excluded(position), Bound::Unbounded));
        (starts.range(..=position).next_back().copied(), later.next().copied())
    }

    pub fn already_open(&self, start: Position) -> Option<Segment> {
        let open = &mut self.state.lock().open;
        let segment = open.remove(open.iter().position(|segment| segment.start == start)?)?;
        open.push_front(segment.clone());
        Some(segment)
    }

    pub fn open(&self, start: Position) -> Result<Segment, StoreError> {
        if let Some(segment) = self.already_open(start) {
            return Ok(segment);
        }
        let opened = self.disk.open(&name(start));
        let mut state = self.state.lock();
        if !state.starts.contains(&start) {
            return Err(StoreError::NotRetained(start));
        }
        Ok(state.keep_open(Segment { start, file: self.check("open", start, opened)? }))
    }

    pub fn create(&self, start: Position) -> io::Result<Segment> {
        let file = self.disk.create(&name(start))?;
        let mut state = self.state.lock();
        state.starts.insert(start);
        Ok(state.keep_open(Segment { start, file }))
    }

    pub fn remove(&self, start: Position) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        state.starts.remove(&start);
        state.open.retain(|segment| segment.start != start);
        drop(state);
        self.check("remove", start, self.disk.remove(&name(start)))
    }

    /// Removes the segments that lie wholly before `position`.
    pub fn remove_before(&self, position: Position) -> Result<(), StoreError> {
        let Some(kept) = self.around(position).0 else { return Ok(()) };
        let old: Vec<Position> = self.state.lock().starts.range(..kept).copied().collect();
        old.into_iter().try_for_each(|start| self.remove(start))
    }

    /// Names a segment in an I/O error.
    pub fn check<T>(
        &self,
        action: &'static str,
        start: Position,
        outcome: io::Result<T>,
    ) -> Result<T, StoreError> {
        outcome.or_else(|cause| Err(cause).during(action, &*self.disk, &name(start)))
    }

    pub fn damage(&self, position: Position, cause: impl ToString) -> StoreError {
        let start = self.around(position).0.unwrap_or(position);
        let path = self.disk.path(&name(start));
        StoreError::Damaged { path, offset: position.0 - start.0, cause: cause.to_string() }
    }
}

impl State {
    fn keep_open(&mut self, segment: Segment) -> Segment {
        self.open.truncate(OPEN_FILES_MAX - 1);
        self.open.push_front(segment.clone());
        segment
    }
}
