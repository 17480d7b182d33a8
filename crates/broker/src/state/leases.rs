//! Messages that a group has received and not yet acknowledged.
//!
//! A leased message stays where it is in its queue, and is delivered again from there.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kerolox_message::{Position, QueueOffset, Timestamp};
use kerolox_store::{Changes, Checkpoint, Resident, Span, StoreError};

use super::Reader;
use crate::format::{Grant, Lease, Source, Window};

pub(crate) struct Leases {
    windows: Resident<Reader, Window>,
    deadlines: BTreeSet<(Reader, Timestamp, QueueOffset)>,
    /// How many have been given or changed since the last save.
    unsaved_count: usize,
}

impl Leases {
    pub(super) fn restore(checkpoint: &Checkpoint) -> Result<Self, StoreError> {
        let windows: Resident<Reader, Window> = Resident::load(checkpoint, "leases")?;
        let deadlines = windows.iter().flat_map(|(&reader, window)| {
            window.leases.iter().map(move |(&offset, lease)| (reader, lease.deadline, offset))
        });
        Ok(Self { deadlines: deadlines.collect(), windows, unsaved_count: 0 })
    }

    pub(super) fn save(&mut self, changes: &mut Changes) {
        self.windows.save(changes);
        self.unsaved_count = 0;
    }

    /// Those that have ended again take nothing.
    pub(super) fn unsaved_bytes(&self) -> usize {
        48 * self.unsaved_count.min(self.count())
    }

    pub fn all(&self) -> impl Iterator<Item = (Reader, QueueOffset, Lease)> {
        self.windows.iter().flat_map(|(&reader, window)| {
            window.leases.iter().map(move |(&offset, &lease)| (reader, offset, lease))
        })
    }

    pub fn count(&self) -> usize {
        self.deadlines.len()
    }

    pub fn window(&self, reader: Reader) -> Option<&Window> {
        self.windows.get(&reader)
    }

    pub fn get(&self, reader: Reader, offset: QueueOffset) -> Option<Lease> {
        self.window(reader)?.leases.get(&offset).copied()
    }

    /// The leases that are read from the log before `position`.
    pub fn lying_before(
        &self,
        position: Position,
    ) -> impl Iterator<Item = (Reader, QueueOffset, Span)> {
        self.windows.iter().flat_map(move |(&reader, window)| {
            let spans =
                window.leases.iter().filter_map(move |(&offset, lease)| match lease.source {
                    Source::Log(span) => Some((reader, offset, span)),
                    Source::Held(_) => None,
                });
            spans.take_while(move |(_, _, span)| span.position < position)
        })
    }

    /// A reader's leases, by deadline.
    pub fn deadlines(
        &self,
        reader: Reader,
    ) -> impl DoubleEndedIterator<Item = (Timestamp, QueueOffset)> {
        let last = (reader, Timestamp(u64::MAX), QueueOffset(u64::MAX));
        let all = self.deadlines.range((reader, Timestamp(0), QueueOffset(0))..=last);
        all.map(|&(_, deadline, offset)| (deadline, offset))
    }

    /// Gives the offset that the reader is done with everything before, unless a token is stale.
    pub(super) fn grant(&mut self, reader: Reader, grant: Grant) -> Option<QueueOffset> {
        let Grant { next, token, deadline, fresh, again, is_repeat, attempt, .. } = grant;
        let renewed = again.into_iter().map(|(offset, old_token)| {
            let old = self.current(reader, offset, old_token)?;
            let deliveries = old.deliveries.saturating_add((!is_repeat).into());
            Some((offset, Lease { token, deadline, deliveries, ..old }))
        });
        let renewed: Vec<_> = renewed.collect::<Option<_>>()?;
        let first = |span| Lease { token, deadline, deliveries: 1, source: Source::Log(span) };
        for (offset, lease) in
            fresh.into_iter().map(|(offset, span)| (offset, first(span))).chain(renewed)
        {
            self.put(reader, offset, lease);
        }
        let Some(window) = self.windows.get_mut(&reader) else { return Some(next) };
        (window.next, window.attempt) = (next, attempt);
        window.leases.keys().next().copied()
    }

    /// A message's lease, unless it has ended or another has taken its place.
    pub fn current(&self, reader: Reader, offset: QueueOffset, token: Timestamp) -> Option<Lease> {
        self.get(reader, offset).filter(|lease| lease.token == token)
    }

    pub(super) fn put(&mut self, reader: Reader, offset: QueueOffset, lease: Lease) {
        if let Some(old) = self.windows.get_or_default(reader).leases.insert(offset, lease) {
            self.deadlines.remove(&(reader, old.deadline, offset));
        }
        self.deadlines.insert((reader, lease.deadline, offset));
        self.unsaved_count += 1;
    }

    /// Gives the offset that the reader is now done with everything before, unless `token` is stale.
    pub(super) fn end(
        &mut self,
        reader: Reader,
        offset: QueueOffset,
        token: Timestamp,
    ) -> Option<QueueOffset> {
        let lease = self.current(reader, offset, token)?;
        self.deadlines.remove(&(reader, lease.deadline, offset));
        let window = self.windows.get_mut(&reader)?;
        window.leases.remove(&offset);
        let first = window.leases.keys().next().copied();
        first.or_else(|| self.windows.remove(&reader).map(|window| window.next))
    }

    pub(super) fn clear(&mut self, readers: RangeInclusive<Reader>) {
        for (&reader, window) in self.windows.range(readers.clone()) {
            for (&offset, lease) in &window.leases {
                self.deadlines.remove(&(reader, lease.deadline, offset));
            }
        }
        self.windows.remove_range(readers);
    }
}
