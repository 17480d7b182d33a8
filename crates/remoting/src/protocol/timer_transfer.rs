//! Kerolox's own requests for moving timers off a broker that retires: export a page of them
//! (200197), import them on another broker (200198), and discard them (200199).

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kerolox_message::{Position, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::header::header;

header! {
    /// Timers come in the order of their due times, and then of their ids.
    ExportTimers {
        from_due: u64 = "fromDue",
        from_id: u64 = "fromId",
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TimerPage {
    pub timers: Vec<PendingTimer>,
    /// The due time and the id at which the next page starts.
    pub next: Option<[u64; 2]>,
}

/// A timer, a delayed message or a retry. The body of an import is a list of these.
#[derive(Debug, Serialize, Deserialize)]
pub struct PendingTimer {
    /// On the broker that exported it.
    pub id: Position,
    pub due: Timestamp,
    #[serde(serialize_with = "write_base64", deserialize_with = "read_base64")]
    pub record: Vec<u8>,
}

/// The answer to an import gives each timer's new id. A discard takes ids, and gives those that
/// were not pending any more.
pub type TimerIds = Vec<Position>;

fn write_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn read_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
}
