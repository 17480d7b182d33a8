//! Committed offsets (14, 15, 43) and look-ups in a queue (29 to 32).

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::header::header;

/// The answer to 43, which is also what Apache RocketMQ saves.
#[derive(Debug, Default, Deserialize)]
pub struct AllOffsets {
    /// By `topic@group` and queue. A negative one stands for none.
    #[serde(rename = "offsetTable", default)]
    pub table: BTreeMap<String, BTreeMap<u32, i64>>,
}

header! {
    QueryOffset {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue: u32 = "queueId",
        /// False turns off the rule that a new group starts a young queue at 0.
        zero_if_not_found: Option<bool> = "setZeroIfNotFound",
    }

    CommitOffset {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue: u32 = "queueId",
        offset: i64 = "commitOffset",
    }

    /// Asks for a queue's minimum or maximum offset, or its earliest store time.
    AboutQueue {
        topic: String = "topic",
        queue: u32 = "queueId",
    }

    OffsetByTime {
        topic: String = "topic",
        queue: u32 = "queueId",
        timestamp: i64 = "timestamp",
        /// `LOWER` (the default) or `UPPER`, in either case.
        boundary: Option<String> = "boundaryType",
    }

    Offset {
        offset: i64 = "offset",
    }

    EarliestTime {
        /// -1 for an empty queue.
        timestamp: i64 = "timestamp",
    }
}
