//! Durable state: one log of opaque commands, and a checkpoint of what applying them has built.
//!
//! ```text
//! Log::propose ─> intake ─> writer: write, fsync ─> StateMachine::apply ─> outcomes
//!                                                          │
//!                          checkpoint <─ StateMachine::save┘   (in the background)
//! ```
//!
//! Recovery loads the checkpoint and applies the rest of the log. A [`Replica`] has the same files,
//! and leaves committing to its caller. `docs/storage.md` describes the files.
//!
//! Internal to Kerolox: only `kerolox-client` is a public API.

mod backup;
mod checkpoint;
mod commands;
mod disk;
mod error;
mod identity;
mod inspection;
mod intake;
mod local;
mod log;
mod monitor;
mod nodes;
mod options;
mod replica;
mod reserve;
mod room;
mod scrub;
mod seam;
mod store;

pub use backup::{Original, receive_backup};
pub use checkpoint::{Changes, Checkpoint, Export, Mark, Pairs, Resident, Table};
pub use commands::Commands;
#[cfg(feature = "simulation")]
pub use disk::SimulatedDisk;
pub use disk::{Directory, Disk, File, Volume};
pub use error::StoreError;
pub use identity::{FIRST_LEVEL, HIGHEST_LEVEL, Level};
pub use inspection::{Flaw, Inspection, end_log_at, set_checkpoint_aside};
pub use intake::{Batch, Intake};
pub use local::LocalLog;
pub use log::{Cursor, DamageRecord, Entries, Header, Kind, Label, LogReader, Span, Wait};
pub use monitor::{Monitor, SyncTimes, Vitals};
pub use nodes::{CLOCK_TOLERANCE, CROWDED_SHARE, NodeFlags, NodeReport, Space, differing_flags};
pub use options::{Flush, Options, UNSAVED_BYTES_MAX, Unsaved};
pub use replica::{Incoming, Replica, Shortfall, Stretch};
pub use room::{Priority, Room};
pub use seam::{Entry, Log, LogError, Needs, Pending, Repair, Repairing, StateMachine, Verdict};
pub use store::Store;
