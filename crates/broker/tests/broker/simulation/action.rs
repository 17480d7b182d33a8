//! What clients and operators ask of the broker, and what it answers.

use std::time::Duration;

use kerolox_message::Timestamp;

use super::parcel::{Id, Parcel};

pub type Name = &'static str;

pub const TOPICS: [Name; 2] = ["orders", "refunds"];
pub const GROUPS: [Name; 2] = ["billing", "audit"];
pub const USERS: [Name; 2] = ["shop", "till"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue(pub Name, pub u32);

impl Queue {
    pub const UNDECIDED: Self = Self(kerolox_message::name::UNDECIDED_TOPIC, 0);

    pub fn retries(group: Name) -> Self {
        Self(if group == "billing" { "%RETRY%billing" } else { "%RETRY%audit" }, 0)
    }

    pub fn dead_letters(group: Name) -> Self {
        Self(if group == "billing" { "%DLQ%billing" } else { "%DLQ%audit" }, 0)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let of_topics = TOPICS.into_iter().flat_map(|topic| [Self(topic, 0), Self(topic, 1)]);
        let of_groups = GROUPS.map(Self::retries).into_iter().chain(GROUPS.map(Self::dead_letters));
        of_topics.chain(of_groups).chain([Self::UNDECIDED])
    }
}

/// A group, in one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reader(pub Name, pub Queue);

/// One delivery of a leased message: its offset, and its token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub Reader, pub u64, pub Timestamp);

/// One message, or a plain batch.
#[derive(Clone, Debug)]
pub struct Sending {
    pub queue: Queue,
    pub ids: Vec<Id>,
    /// Of a half message, from its commit on.
    pub delay: Option<Duration>,
    pub is_half: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// In one proposal.
    Send(Vec<Sending>),
    Decide {
        id: Id,
        commits: bool,
    },
    ResumeChecks(Id),
    Recall(Id),
    /// With no level, to the dead letters.
    SendBack {
        group: Name,
        queue: Queue,
        offset: u64,
        level: Option<u32>,
    },
    /// By its key, and by the position in its receipt.
    Find(Queue, Id),

    /// The messages of one shade from an offset on, chosen by their tag or in SQL.
    Pull {
        reader: Reader,
        offset: u64,
        shade: Name,
        is_sql: bool,
    },
    Commit(Reader, u64),
    Reset(Reader, u64),
    Lock(Reader, Name),
    Unlock(Reader, Name),

    Receive {
        reader: Reader,
        count: usize,
        invisible: Duration,
    },
    Acknowledge(Handle),
    Extend(Handle, Duration),
    Renew(Handle, Duration),
    GiveUp(Handle),
    SetReceiving {
        group: Name,
        topic: Name,
        receives: bool,
    },

    PutTopic {
        topic: Name,
        retention_hours: u32,
    },
    DeleteTopic(Name),
    PutGroup {
        group: Name,
        retries_max: i32,
    },
    DeleteGroup {
        group: Name,
        keeps_offsets: bool,
    },
    SetReadOnly(bool),
    User(Name, UserChange),
}

#[derive(Clone, Copy, Debug)]
pub enum UserChange {
    /// These two give a password.
    Create(u32),
    Update(u32),
    Delete,
    /// These two name a topic.
    Allow(Name),
    Forget(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    /// For any cause but the disk.
    Refused,
    DiskFull,
    /// The offset of each sending. A held message is given 0.
    Stored(Vec<u64>),
    Messages(Vec<(u64, Parcel)>),
    OffsetMoved(u64),
    Leased(Timestamp, Vec<(u64, Parcel)>),
}
