//! The commands of the log. A command carries a decision that has been made, so that applying it
//! needs no clock and no setting.
//!
//! This is a storage format: postcard, followed by sealed records where a command has any. A
//! variant's number is its version. Add new variants at the end, and never change an old one or a
//! type that it holds.

use kerolox_message::{Permission, Position, QueueOffset, Timestamp};
use kerolox_store::Commands;
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::groups::GroupConfig;
use crate::state::{Floor, GroupId, QueueId};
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
        due: Timestamp,
        at: Timestamp,
    },
    /// If `id` is still held, ends that and adds the record that follows to its queue.
    Release {
        id: Position,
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
}

impl Command {
    pub fn add_to(&self, commands: &mut Commands) {
        self.add_with_records(commands, |_| {});
    }

    /// `write` appends sealed records.
    pub fn add_with_records(&self, commands: &mut Commands, write: impl FnOnce(&mut Vec<u8>)) {
        // Queues that share a lane only lie closer together.
        let lane = match self {
            Self::Append { queue } => Some(queue.topic.0 << 16 ^ u64::from(queue.number)),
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
