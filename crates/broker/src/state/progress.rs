//! Where each group stands in each queue: its committed offset, and who holds its lock.

use std::collections::BTreeSet;

use kerolox_message::{Position, QueueOffset};
use kerolox_store::{Changes, Checkpoint, Resident, StoreError};

use super::{GroupId, QueueId, TopicId};
use crate::Name;

pub(crate) struct Progress {
    offsets: Resident<(GroupId, QueueId), QueueOffset>,
    locks: Resident<(GroupId, QueueId), Name>,
    /// Where in the log each group first committed an offset in each topic.
    joined: Resident<(GroupId, TopicId), Position>,
    /// The keys of `joined`, the other way round.
    readers: BTreeSet<(TopicId, GroupId)>,
}

impl Progress {
    pub(super) fn restore(checkpoint: &Checkpoint) -> Result<Self, StoreError> {
        let joined: Resident<(GroupId, TopicId), _> = Resident::load(checkpoint, "joined")?;
        Ok(Self {
            offsets: Resident::load(checkpoint, "offsets")?,
            locks: Resident::load(checkpoint, "locks")?,
            readers: joined.keys().map(|&(group, topic)| (topic, group)).collect(),
            joined,
        })
    }

    pub(super) fn save(&mut self, changes: &mut Changes) {
        self.offsets.save(changes);
        self.locks.save(changes);
        self.joined.save(changes);
    }

    pub(super) fn unsaved_bytes(&self) -> usize {
        128 * (self.offsets.unsaved_count() + self.locks.unsaved_count())
    }

    pub fn offset(&self, group: GroupId, queue: QueueId) -> Option<QueueOffset> {
        self.offsets.get(&(group, queue)).copied()
    }

    pub fn offset_count(&self) -> usize {
        self.offsets.len()
    }

    pub fn joined_at(&self, group: GroupId, topic: TopicId) -> Option<Position> {
        self.joined.get(&(group, topic)).copied()
    }

    /// The topics in which a group has committed an offset.
    pub fn topics_of(&self, group: GroupId) -> impl Iterator<Item = TopicId> {
        let keys = (group, TopicId(0))..=(group, TopicId(u64::MAX));
        self.joined.range(keys).map(|(&(_, topic), _)| topic)
    }

    pub fn locks(&self) -> impl Iterator<Item = (&(GroupId, QueueId), &Name)> {
        self.locks.iter()
    }

    pub(super) fn commit(
        &mut self,
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
        at: Position,
    ) {
        self.offsets.insert((group, queue), offset);
        if self.readers.insert((queue.topic, group)) {
            self.joined.insert((group, queue.topic), at);
        }
    }

    pub(super) fn set_lock(&mut self, group: GroupId, queue: QueueId, owner: Option<Name>) {
        match owner {
            Some(owner) => self.locks.insert((group, queue), owner),
            None => self.locks.remove(&(group, queue)),
        };
    }

    /// Locks are left to expire.
    pub(super) fn remove_topic(&mut self, topic: TopicId) {
        let readers = self.readers.range((topic, GroupId(0))..=(topic, GroupId(u64::MAX)));
        for (_, group) in readers.copied().collect::<Vec<_>>() {
            self.leave(group, topic);
        }
    }

    pub(super) fn remove_group(&mut self, group: GroupId) {
        for topic in self.topics_of(group).collect::<Vec<_>>() {
            self.leave(group, topic);
        }
    }

    fn leave(&mut self, group: GroupId, topic: TopicId) {
        self.offsets.remove_range((group, topic.queue(0))..=(group, topic.queue(u32::MAX)));
        self.joined.remove(&(group, topic));
        self.readers.remove(&(topic, group));
    }
}
