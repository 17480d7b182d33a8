//! Finding messages by key (12) and by position (33). The answers' bodies are records.

use kerolox_message::{Position, Timestamp};

use crate::header::header;

header! {
    Query {
        topic: String = "topic",
        key: String = "key",
        messages_max: i32 = "maxNum",
        /// Store times, both included.
        begin: i64 = "beginTimestamp",
        end: i64 = "endTimestamp",
        is_unique_id: Option<bool> = "_UNIQUE_KEY_QUERY",
        /// From 5.4 on: `K` for a key, `U` for a unique id, `T` for a tag.
        index: Option<String> = "indexType",
    }

    /// How far the index reaches.
    Queried {
        indexed_at: Timestamp = "indexLastUpdateTimestamp",
        indexed_through: Position = "indexLastUpdatePhyoffset",
    }

    View {
        topic: Option<String> = "topic",
        position: Position = "offset",
    }
}
