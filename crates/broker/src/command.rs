//! The commands of the log. A command carries a decision that has been made, so that applying it
//! needs no clock and no setting.
//!
//! This is a storage format: postcard, followed by sealed records where a command has any. A
//! variant's number is its version. Add new variants at the end, and never change an old one or a
//! type that it holds.

use std::ops::Range;

use kerolox_message::{Permission, Position, QueueOffset, Record, Timestamp};
use kerolox_store::Commands;
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::access::Change;
use crate::groups::GroupConfig;
use crate::state::{Floor, Grant, GroupId, QueueId, Reason, TopicId};
use crate::topics::TopicConfig;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Adds the records that follow to a queue.
    Append {
        queue: QueueId,
    },
    /// Keeps the record that follows out of its queue for now. Its position becomes its id.
    Hold {
        queue: QueueId,
        reason: Reason,
        due: Timestamp,
        at: Timestamp,
    },
    /// If `id` is still held, ends that and adds the record that follows to its queue.
    Release {
        id: Position,
        queue: QueueId,
    },
    /// If `id` is still held, the record that follows takes the place of its old copy.
    Move {
        id: Position,
        at: Timestamp,
    },

    PutTopic {
        name: Name,
        config: TopicConfig,
        replaces: bool,
    },
    DeleteTopic {
        name: Name,
    },
    PutGroup {
        name: Name,
        config: GroupConfig,
        replaces: bool,
    },
    DeleteGroup {
        name: Name,
        keeps_offsets: bool,
    },
    SetPermission(Permission),

    CommitOffset {
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
    },
    SetLock {
        group: GroupId,
        queue: QueueId,
        owner: Option<Name>,
    },

    /// Drops a queue's messages before `min`.
    Expire {
        queue: QueueId,
        min: QueueOffset,
        floor: Floor,
    },
    /// Nothing refers to the log before this position any more.
    Trim(Position),

    /// Ends a hold, and nothing is delivered.
    Discard {
        id: Position,
    },
    /// If `id` is still held, ends that and holds the record that follows until `due`.
    Defer {
        id: Position,
        due: Timestamp,
        at: Timestamp,
    },
    /// If `id` is still held, gives it another turn.
    Postpone {
        id: Position,
        reason: Reason,
        due: Timestamp,
    },
    /// If the half message `id` is still held, ends its checks and adds the record that follows to `queue`.
    GiveUp {
        id: Position,
        due: Timestamp,
        queue: QueueId,
    },

    /// Sets an offset, unless there is one that is not past the queue's end.
    Start {
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
    },
    Lease {
        group: GroupId,
        queue: QueueId,
        grant: Grant,
    },
    /// This and the next two count only if the message is still leased under `token`.
    Acknowledge {
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
        token: Timestamp,
    },
    Extend {
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
        token: Timestamp,
        new_token: Timestamp,
        deadline: Timestamp,
    },
    /// Ends a lease, and adds the record that follows to `to`.
    Bury {
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
        token: Timestamp,
        to: QueueId,
    },
    SetReceiving {
        group: GroupId,
        topic: TopicId,
        receives: bool,
    },

    /// Sets an offset that commits cannot change until it is settled.
    Reset {
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
    },
    /// Lets commits past a reset offset count, if the group is still at `offset`.
    Settle {
        group: GroupId,
        queue: QueueId,
        offset: QueueOffset,
    },

    /// Accepts damage to these bytes. Only a salvage proposes this and the next.
    AbandonLog(Range<Position>),
    /// Has readers pass over these damaged messages.
    AbandonMessages {
        queue: QueueId,
        offsets: Range<QueueOffset>,
    },

    User {
        name: Name,
        change: Change,
    },

    /// Has a queue that never had a message give its first one this offset.
    Begin {
        queue: QueueId,
        offset: QueueOffset,
    },
}

impl Command {
    pub fn add_to(&self, commands: &mut Commands) {
        self.add_with_records(commands, |_| {});
    }

    pub fn add_with(&self, commands: &mut Commands, record: &Record<'_>) {
        self.add_with_records(commands, |out| record.write_sealed(out));
    }

    /// `write` appends sealed records.
    pub fn add_with_records(&self, commands: &mut Commands, write: impl FnOnce(&mut Vec<u8>)) {
        // Queues that share a lane only lie closer together.
        let lane = match self {
            // A new hold has no id yet, so no other command here can be about it.
            Self::Append { queue }
            | Self::Hold { queue, reason: Reason::Timed | Reason::Half { .. }, .. }
            | Self::Release { queue, .. } => Some(queue.topic.0 << 16 ^ u64::from(queue.number)),
            _ => None,
        };
        commands.push_in(lane, |out| {
            postcard::to_io(self, &mut *out).expect("memory takes any write");
            write(out);
        });
    }

    /// Gives the command, and the records that follow it.
    pub fn decode(bytes: &[u8]) -> postcard::Result<(Self, &[u8])> {
        postcard::take_from_bytes(bytes)
    }
}

pub(crate) fn encode_all(all: impl IntoIterator<Item = Command>) -> Commands {
    let mut commands = Commands::default();
    all.into_iter().for_each(|command| command.add_to(&mut commands));
    commands
}
