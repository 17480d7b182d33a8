//! How a store is run, and when it saves a checkpoint.

use std::time::Duration;

use kerolox_message::Position;

/// A checkpoint also starts once unsaved state takes this much memory.
const UNSAVED_BYTES_MAX: usize = 16 << 20;

/// And once this long has passed. Bytes that a checkpoint covers can never pass for a torn tail.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(300);

/// Writes wait for the running checkpoint once the next is this many times overdue.
const OVERDUE_FACTOR: u64 = 3;

/// What a commit survives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flush {
    /// A power cut: each entry is synced before it is applied.
    #[default]
    Sync,
    /// The death of the process: each entry is written, and synced within about half a second.
    Async,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub flush: Flush,
    /// A segment ends with the entry that takes it to this size.
    pub segment_bytes: u64,
    /// A checkpoint starts after this much log. At three times as much, writes wait for it.
    pub checkpoint_bytes: u64,
    /// How often trimmed files go and a full disk is tried again. An asynchronous log is synced at
    /// least as often.
    pub upkeep_interval: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            flush: Flush::Sync,
            segment_bytes: 256 << 20,
            checkpoint_bytes: 128 << 20,
            // As long as the Java broker leaves an asynchronous log unsynced.
            upkeep_interval: Duration::from_millis(500),
        }
    }
}

/// What the last checkpoint lacks.
pub struct Unsaved {
    pub log: std::ops::Range<Position>,
    pub state_bytes: usize,
    pub age: Duration,
    /// Where the log starts for the present state.
    pub log_start: Position,
}

impl Options {
    /// Whether to save a checkpoint now, after waiting for the last unless the disk `is_idle`.
    pub fn should_save(&self, unsaved: &Unsaved, is_idle: bool) -> bool {
        let Unsaved { log, state_bytes, age, log_start } = unsaved;
        let times_due = ((log.end.0 - log.start.0) / self.checkpoint_bytes)
            .max((state_bytes / UNSAVED_BYTES_MAX) as u64);
        // Files go only as far as the checkpoint, so a trim beyond it needs a new one.
        let is_due = times_due > 0 || *age > CHECKPOINT_INTERVAL || *log_start > log.start;
        times_due >= OVERDUE_FACTOR || (!log.is_empty() && is_due && is_idle)
    }
}
