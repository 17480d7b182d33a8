//! The log of a single node. Three threads run it:
//!
//! - the [writer] makes one entry of whatever has been proposed, syncs it and applies it;
//! - the checkpointer saves the state, so that replay stays short;
//! - [upkeep] syncs an asynchronous log, removes trimmed segments and refills the reserve.

mod checkpointer;
mod intake;
mod upkeep;
mod writer;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tracing::info;

use checkpointer::Checkpointer;
use intake::Intake;
use upkeep::Upkeep;
use writer::Writer;

use crate::checkpoint::{self, Patience};
use crate::error::During;
use crate::identity::{self, Salt};
use crate::log::{self, Segments};
use crate::reserve::Reserve;
use crate::{
    Checkpoint, Commands, Disk, Log, LogError, LogReader, Pending, Priority, StateMachine,
    StoreError,
};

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
    /// How often an asynchronous log is synced, trimmed files go and a full disk is tried again.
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

/// A store that is open but not yet recovered. Load the state from its checkpoint, then start it.
pub struct Store {
    segments: Arc<Segments>,
    salt: Salt,
    reserve: Arc<Reserve>,
    patience: Arc<Patience>,
    checkpoint: Checkpoint,
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self, StoreError> {
        let names = disk.list().during("list", &*disk, "")?;
        let segments = Arc::new(Segments::among(disk.clone(), &names));
        let has_checkpoint = names.iter().any(|name| name == checkpoint::NAME);
        let salt = identity::open(&*disk, &names, !has_checkpoint && segments.starts().is_empty())?;
        // The identity is durable before anything that depends on it, whichever process made it.
        disk.sync().during("sync", &*disk, "")?;
        let (reserve, patience) = (Arc::new(Reserve::open(&*disk)?), Arc::default());
        let checkpoint = Checkpoint::open(&disk, has_checkpoint, salt, &reserve, &patience)?;
        Ok(Self { segments, salt, reserve, patience, checkpoint })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub fn reader(&self) -> LogReader {
        LogReader(self.segments.clone())
    }

    /// Applies the log after the checkpoint to `machine`, and opens it for more.
    pub fn start<M: StateMachine>(
        self,
        mut machine: M,
        options: Options,
    ) -> Result<LocalLog<M::Outcome>, StoreError> {
        let Self { segments, salt, reserve, patience, checkpoint } = self;
        let saved = checkpoint.cursor()?;
        let appender =
            log::recover(&segments, salt, saved, |entry| machine.apply(entry).map(drop))?;
        let (syncer, end) = (appender.syncer().clone(), appender.cursor().position);
        if options.flush == Flush::Sync {
            // A killed process may have written entries that it never synced.
            syncer.sync_through(end)?;
        }
        info!(position = %end, replayed_bytes = end.0 - saved.position.0, "recovered the log");
        patience.set(true);

        let intake = Arc::new(Intake::default());
        let checkpointer = Arc::new(Checkpointer::new(saved.position));
        let upkeep = Arc::new(Upkeep::new(options.upkeep_interval, machine.log_start(), end));
        let mut log = LocalLog {
            intake: intake.clone(),
            reserve: reserve.clone(),
            patience,
            threads: Default::default(),
        };
        let mut spawn = |name: &str, work: Box<dyn FnOnce() -> Result<(), StoreError> + Send>| {
            let intake = intake.clone();
            let thread =
                thread::Builder::new().name(name.into()).spawn(move || intake.fail_with(work));
            thread.map(|thread| log.threads.get_mut().push(thread)).during(
                "start a thread for",
                &*segments.disk,
                "",
            )
        };
        let writer = Writer {
            machine,
            appender,
            options,
            intake: intake.clone(),
            reserve: reserve.clone(),
            checkpointer: checkpointer.clone(),
            upkeep: upkeep.clone(),
        };
        let (saves, syncs) = (checkpointer.clone(), syncer.clone());
        let files = segments.clone();
        spawn("log-writer", Box::new(move || writer.run()))?;
        spawn("checkpoint", Box::new(move || saves.run(&checkpoint, &syncs)))?;
        spawn(
            "log-upkeep",
            Box::new(move || upkeep.run(&files, &syncer, &reserve, &checkpointer)),
        )?;
        Ok(log)
    }
}

pub struct LocalLog<O> {
    intake: Arc<Intake<O>>,
    reserve: Arc<Reserve>,
    patience: Arc<Patience>,
    threads: parking_lot::Mutex<Vec<JoinHandle<()>>>,
}

impl<O> LocalLog<O> {
    /// Commits what was proposed, syncs it and saves a checkpoint. Blocks until that is done.
    pub fn close(&self) -> Result<(), LogError> {
        self.patience.set(false);
        self.intake.close();
        for thread in self.threads.lock().drain(..) {
            // A panic is already recorded as the intake's failure.
            let _ = thread.join();
        }
        self.intake.failure().map_or(Ok(()), Err)
    }
}

impl<O> Drop for LocalLog<O> {
    fn drop(&mut self) {
        // A failure was logged when it happened.
        let _ = self.close();
    }
}

impl<O: Send + 'static> Log<O> for LocalLog<O> {
    fn propose(&self, commands: Commands, priority: Priority) -> Pending<O> {
        self.intake.propose(commands, self.reserve.admits(priority))
    }
}
