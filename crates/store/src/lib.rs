//! Durable state: one log of opaque commands, and a checkpoint of what applying them has built.
//!
//! ```text
//! Log::propose ─> intake ─> writer: write, fsync ─> StateMachine::apply ─> outcomes
//!                                                          │
//!                          checkpoint <─ StateMachine::save┘   (in the background)
//! ```
//!
//! Recovery loads the checkpoint and applies the rest of the log. `docs/storage.md` describes the
//! files. Internal to Kerolox: only `kerolox-client` is a public API.

mod checkpoint;
mod commands;
mod disk;
mod error;
mod identity;
mod local;
mod log;
mod reserve;
mod seam;

pub use checkpoint::{Changes, Checkpoint, Resident, Table};
pub use commands::Commands;
#[cfg(feature = "simulation")]
pub use disk::SimulatedDisk;
pub use disk::{Directory, Disk, File};
pub use error::StoreError;
pub use local::{Flush, LocalLog, Options, Store};
pub use log::{LogReader, Span, Wait};
pub use seam::{Entry, Log, LogError, Pending, Priority, StateMachine};
