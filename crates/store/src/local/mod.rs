//! The log of a single node. Three threads run it:
//!
//! - the [writer] makes one entry of whatever has been proposed, syncs it and applies it;
//! - the checkpointer saves the state, so that replay stays short;
//! - [upkeep] syncs an asynchronous log, removes trimmed segments and adjusts the reserve.

mod checkpointer;
mod upkeep;
mod writer;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tracing::info;

use checkpointer::Checkpointer;
use upkeep::Upkeep;
use writer::Writer;

use crate::error::During;
use crate::store::Files;
use crate::{
    Commands, Entry, Flush, Intake, Kind, Log, LogError, Monitor, Options, Pending, Priority,
    Space, StateMachine, Store, StoreError, log, replica,
};

impl Store {
    /// Applies the log after the checkpoint to `machine`, and opens it for more.
    pub fn start<M: StateMachine>(
        self,
        mut machine: M,
        options: Options,
    ) -> Result<LocalLog<M::Outcome>, StoreError> {
        let Self { files, checkpoint } = self;
        let Files { disk, segments, salt, patience, .. } = files.clone();
        if disk.has(replica::SEAT)? {
            return Err(StoreError::Replicated { directory: disk.path("") });
        }
        let saved = checkpoint.mark()?.cursor;
        let appender =
            log::recover(&segments, salt, saved, log::OnDamage::Refuse, |header, payload| {
                match header.label.kind {
                    Kind::Commands => machine.apply(Entry::new(&header, payload)).map(drop),
                    // In the backup of a replica.
                    Kind::Members => Ok(()),
                }
            })?;
        let (syncer, end) = (appender.syncer().clone(), appender.cursor().position);
        if options.flush == Flush::Sync {
            // A killed process may have written entries that it never synced.
            syncer.sync_through(end)?;
        }
        info!(position = %end, replayed_bytes = end.0 - saved.position.0, "recovered the log");
        let needs = machine.needs();
        files.provide_for(&needs)?;
        checkpoint.estimate_growth()?;
        files.adjust_reserve();
        patience.set(true);

        let intake = Arc::new(Intake::default());
        let checkpointer = Arc::new(Checkpointer::new(saved.position));
        let upkeep = Arc::new(Upkeep::new(options.upkeep_interval, needs.log_start, end));
        let mut log = LocalLog {
            intake: intake.clone(),
            monitor: Monitor { files: files.clone(), syncer: syncer.clone() },

            threads: Default::default(),
        };
        let mut spawn = |name: &str, work: Box<dyn FnOnce() -> Result<(), StoreError> + Send>| {
            let intake = intake.clone();
            let thread =
                thread::Builder::new().name(name.into()).spawn(move || intake.fail_with(work));
            thread.map(|thread| log.threads.get_mut().push(thread)).during(
                "start a thread for",
                &*disk,
                "",
            )
        };
        let writer = Writer {
            machine,
            appender,
            options,
            intake: intake.clone(),
            files: files.clone(),
            needs,
            checkpointer: checkpointer.clone(),
            upkeep: upkeep.clone(),
        };
        let (saves, syncs) = (checkpointer.clone(), syncer.clone());

        spawn("log-writer", Box::new(move || writer.run()))?;
        spawn("checkpoint", Box::new(move || saves.run(&checkpoint, &syncs)))?;
        spawn("log-upkeep", Box::new(move || upkeep.run(&files, &syncer, &checkpointer)))?;
        Ok(log)
    }
}

pub struct LocalLog<O> {
    intake: Arc<Intake<O>>,
    monitor: Monitor,

    threads: parking_lot::Mutex<Vec<JoinHandle<()>>>,
}

impl<O> LocalLog<O> {
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Whether it takes no more writes until it is restarted.
    pub fn has_failed(&self) -> bool {
        self.intake.failure().is_some()
    }

    /// Commits what was proposed, syncs it and saves a checkpoint. Blocks until that is done.
    pub fn close(&self) -> Result<(), LogError> {
        self.monitor.files.patience.set(false);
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
        self.intake.propose(commands, priority, self.monitor.files.reserve.room())
    }

    fn space(&self) -> Space {
        self.monitor.files.space()
    }
}
