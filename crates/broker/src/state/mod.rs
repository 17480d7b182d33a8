//! The state that the log builds, and the one function that builds it.
//!
//! [`State::apply`] reads no clock, randomness, setting, hash order or old segment. What a command
//! names may have gone since it was proposed: it then changes nothing, and says so.

mod catalog;
mod held;
mod machine;
mod progress;
mod queues;

use kerolox_message::{Position, QueueOffset, Record, RecordError, Records};
use kerolox_store::{Changes, Checkpoint, Resident, Span, StoreError};

pub(crate) use catalog::{Catalog, GroupId, QueueId, TopicId};
pub(crate) use held::{Held, HeldIndex, Holds, Turn};
pub(crate) use machine::{Machine, Shared};
use progress::Progress;
pub(crate) use queues::{Floor, Queue, Queues, Runs, Slot, tag_hash, unpack};

use crate::Name;
use crate::command::Command;

pub(crate) struct State {
    pub catalog: Catalog,
    pub queues: Queues,
    pub holds: Holds,
    pub progress: Progress,
    extent: Resident<(), Extent>,
}

/// The part of the log that the state stands on.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Extent {
    pub start: Position,
    pub end: Position,
}

/// What applying a command did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// Where its first record lies. A held record has no offset yet, and gives 0.
    Stored {
        offset: QueueOffset,
        position: Position,
    },
    /// What it names is gone.
    Missed,
}

/// What the rest of the broker must hear about after an entry.
#[derive(Default)]
struct Effects {
    grown_queues: Vec<QueueId>,
    changed_topics: Vec<Name>,
}

impl State {
    fn restore(checkpoint: &Checkpoint) -> Result<Self, StoreError> {
        Ok(Self {
            catalog: Catalog::restore(checkpoint)?,
            queues: Queues::restore(checkpoint)?,
            holds: Holds::restore(checkpoint)?,
            progress: Progress::restore(checkpoint)?,
            extent: Resident::load(checkpoint, "extent")?,
        })
    }

    fn save(&mut self, changes: &mut Changes) {
        self.catalog.save(changes);
        self.queues.save(changes);
        self.holds.save(changes);
        self.progress.save(changes);
        self.extent.save(changes);
    }

    fn unsaved_bytes(&self) -> usize {
        self.queues.unsaved_bytes() + self.holds.unsaved_bytes() + self.progress.unsaved_bytes()
    }

    pub fn extent(&self) -> Extent {
        self.extent.get(&()).copied().unwrap_or_default()
    }

    fn apply(
        &mut self,
        position: Position,
        bytes: &[u8],
        effects: &mut Effects,
    ) -> Result<Outcome, StoreError> {
        let unknown = |cause: &dyn ToString| StoreError::UnknownCommand {
            position,
            cause: cause.to_string(),
        };
        let (command, records) = Command::decode(bytes).map_err(|cause| unknown(&cause))?;
        let span =
            Span { position: position + (bytes.len() - records.len()), size: records.len() as u32 };
        let mut append = |state: &mut Self, queue| {
            state.append(queue, span.position, records, effects).map_err(|cause| unknown(&cause))
        };

        let found = match command {
            Command::Append { queue } => return append(self, queue),
            Command::Hold { queue, due, at } if self.catalog.has_topic(queue.topic) => {
                self.holds.insert(Held { id: span.position, span, queue, due, written_at: at });
                return Ok(Outcome::Stored { offset: QueueOffset(0), position: span.position });
            }
            Command::Hold { .. } => false,
            Command::Release { id } => match self.holds.remove(id)? {
                Some(held) => return append(self, held.queue),
                None => false,
            },
            Command::Move { id, at } => self.holds.relocate(id, span, at)?,

            Command::PutTopic { name, config, replaces } => {
                self.catalog.put_topic(&name, config, replaces);
                effects.changed_topics.push(name);
                true
            }
            Command::DeleteTopic { name } => {
                let deleted = self.catalog.delete_topic(&name);
                if let Some(topic) = deleted {
                    self.queues.remove_topic(topic);
                    self.progress.remove_topic(topic);
                }
                effects.changed_topics.push(name);
                deleted.is_some()
            }
            Command::PutGroup { name, config, replaces } => {
                self.catalog.put_group(name, config, replaces);
                true
            }
            Command::DeleteGroup { name, keeps_offsets } => {
                let deleted = self.catalog.delete_group(&name, keeps_offsets);
                if let Some(group) = deleted.filter(|_| !keeps_offsets) {
                    self.progress.remove_group(group);
                }
                deleted.is_some()
            }
            Command::SetPermission(permission) => {
                self.catalog.set_permission(permission);
                effects.changed_topics.extend(self.catalog.topics().map(|(name, _)| name.clone()));
                true
            }

            Command::CommitOffset { group, queue, offset } => {
                let found = self.catalog.has_both(group, queue);
                if found {
                    self.progress.commit(group, queue, offset, position);
                }
                found
            }
            Command::SetLock { group, queue, owner } => {
                let found = self.catalog.has_both(group, queue);
                self.progress.set_lock(group, queue, owner.filter(|_| found));
                found
            }

            Command::Expire { queue, min, floor } => self.queues.expire(queue, min, floor),
            Command::Trim(start) => {
                let extent = self.extent.get_or_default(());
                extent.start = extent.start.max(start);
                true
            }
        };
        Ok(if found { Outcome::Done } else { Outcome::Missed })
    }

    fn append(
        &mut self,
        queue: QueueId,
        first: Position,
        records: &[u8],
        effects: &mut Effects,
    ) -> Result<Outcome, RecordError> {
        if !self.catalog.has_topic(queue.topic) {
            return Ok(Outcome::Missed);
        }
        let mut first_offset = None;
        let mut position = first;
        for bytes in Records(records) {
            let bytes = bytes?;
            let span = Span { position, size: bytes.len() as u32 };
            let offset = self.queues.push(queue, span, &Record::parse(bytes)?);
            first_offset.get_or_insert(offset);
            position = span.end();
        }
        effects.grown_queues.push(queue);
        let offset = first_offset.ok_or(RecordError::Truncated)?;
        Ok(Outcome::Stored { offset, position: first })
    }
}
