//! The thread that commits: one entry, one write and one sync for whatever has queued up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kerolox_message::Position;

use super::{Checkpointer, Upkeep};
use crate::log::{Appender, HEADER_BYTES};
use crate::store::Files;
use crate::{
    Changes, Cursor, Entry, Flush, Intake, Kind, Label, LogError, Needs, Options, StateMachine,
    StoreError, Unsaved,
};

/// A log that is not replicated has one leader for ever. The backup of a replica keeps its last term.
const FIRST_TERM: u64 = 1;

/// How often an idle writer looks whether a checkpoint is due.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Writer<M: StateMachine> {
    pub machine: M,
    pub appender: Appender,
    pub options: Options,
    pub intake: Arc<Intake<M::Outcome>>,
    pub files: Files,
    /// As of the last entry or checkpoint.
    pub needs: Needs,
    pub checkpointer: Arc<Checkpointer>,
    pub upkeep: Arc<Upkeep>,
}

impl<M: StateMachine> Writer<M> {
    pub fn run(mut self) -> Result<(), StoreError> {
        let mut entry = Vec::new();
        let mut saved = (self.checkpointer.saved(), Instant::now());
        while self.intake.wait(IDLE_PAUSE) {
            entry.resize(HEADER_BYTES, 0);
            match self.intake.take(&mut entry, self.files.reserve.room()) {
                Some(batch) => batch.settle(self.write_and_apply(&mut entry)),
                None => entry = Vec::new(),
            }
            if self.should_save(saved.0, saved.1.elapsed()) {
                self.save();
                saved = (self.appender.cursor().position, Instant::now());
            }
        }
        if self.appender.cursor().position > saved.0 {
            self.save();
        }
        Ok(())
    }

    fn write_and_apply(&mut self, entry: &mut [u8]) -> Result<Vec<M::Outcome>, LogError> {
        // Whatever the failure, a restart may find the entry intact.
        let fail = |cause: StoreError| {
            let cause = cause.to_string();
            self.intake.fail(&cause);
            LogError::FailedMidway(cause.into())
        };
        let Cursor { term, index, .. } = self.appender.cursor();
        let label = Label { kind: Kind::Commands, term: term.max(FIRST_TERM), index };
        self.appender.roll(&self.options, &self.needs, &self.files.reserve);
        let written = self.appender.append(label, entry, &self.files.reserve);
        let header = written
            .map_err(|cause| if cause.is_disk_full() { LogError::DiskFull } else { fail(cause) })?;
        let end = self.appender.cursor().position;
        if self.options.flush == Flush::Sync {
            self.appender.syncer().sync_through(end).map_err(fail)?;
        }
        let outcomes = self.machine.apply(Entry::new(&header, &entry[HEADER_BYTES..]));
        let outcomes = outcomes.map_err(fail)?;
        self.needs = self.machine.needs();
        self.files.provide_for(&self.needs).map_err(fail)?;
        self.upkeep.note_log_start(self.needs.log_start, end);
        Ok(outcomes)
    }

    fn should_save(&self, saved: Position, age: Duration) -> bool {
        let unsaved = Unsaved { log: saved..self.appender.cursor().position, age };

        self.options.should_save(
            &unsaved,
            &self.needs,
            &self.files.reserve,
            self.checkpointer.is_idle(),
        )
    }

    fn save(&mut self) {
        // After a failure the state may lack part of an entry that the log has.
        if self.checkpointer.wait_until_idle() && self.intake.failure().is_none() {
            let mut changes = Changes::default();
            self.machine.save(&mut changes);
            self.files.reserve.note_save_begun();
            self.needs = self.machine.needs();
            self.checkpointer.start(changes, self.appender.cursor());
        }
    }
}

impl<M: StateMachine> Drop for Writer<M> {
    fn drop(&mut self) {
        self.checkpointer.stop();
        self.upkeep.stop();
    }
}
