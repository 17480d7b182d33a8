//! The thread that commits: one entry, one write and one sync for whatever has queued up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kerolox_message::Position;

use super::intake::Proposal;
use super::{Checkpointer, Flush, Intake, Options, Upkeep};
use crate::commands::Layout;
use crate::log::{Appender, HEADER_BYTES};
use crate::reserve::Reserve;
use crate::{Changes, Entry, LogError, StateMachine, StoreError};

/// A checkpoint also starts once unsaved state takes this much memory.
const UNSAVED_BYTES_MAX: usize = 16 << 20;

/// And once this long has passed. Bytes that a checkpoint covers can never pass for a torn tail.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(300);

/// Writes wait for the running checkpoint once the next is this many times overdue.
const OVERDUE_FACTOR: u64 = 3;

/// How often an idle writer looks whether a checkpoint is due.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Writer<M: StateMachine> {
    pub machine: M,
    pub appender: Appender,
    pub options: Options,
    pub intake: Arc<Intake<M::Outcome>>,
    pub reserve: Arc<Reserve>,
    pub checkpointer: Arc<Checkpointer>,
    pub upkeep: Arc<Upkeep>,
}

impl<M: StateMachine> Writer<M> {
    pub fn run(mut self) -> Result<(), StoreError> {
        let mut proposals = Vec::new();
        let mut entry = Vec::new();
        let mut saved = (self.checkpointer.saved(), Instant::now());
        while self.intake.take(&mut proposals, IDLE_PAUSE) {
            if proposals.is_empty() {
                entry = Vec::new();
            } else {
                self.commit(&mut proposals, &mut entry);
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

    fn commit(&mut self, proposals: &mut Vec<Proposal<M::Outcome>>, entry: &mut Vec<u8>) {
        entry.clear();
        entry.resize(HEADER_BYTES, 0);
        let layout = Layout::write(proposals.iter().map(|proposal| &proposal.commands), entry);
        match self.write_and_apply(entry) {
            Ok(outcomes) => {
                let mut outcomes = layout.as_proposed(outcomes);
                for proposal in proposals.drain(..) {
                    let count = proposal.commands.count();
                    proposal.decide(Ok(outcomes.by_ref().take(count).collect()));
                }
            }
            Err(refusal) => {
                proposals.drain(..).for_each(|proposal| proposal.decide(Err(refusal.clone())));
            }
        }
    }

    fn write_and_apply(&mut self, entry: &mut [u8]) -> Result<Vec<M::Outcome>, LogError> {
        let fail = |cause: StoreError| self.intake.fail(&cause.to_string());
        let position = self.appender.cursor().position + HEADER_BYTES;
        let rolled = self.appender.roll(self.options.segment_bytes, &self.reserve);
        // Without a new file, say for lack of descriptors, the old one grows on.
        if let Err(cause) = rolled {
            tracing::warn!("{cause}");
        }
        let written = self.appender.append(entry, &self.reserve);
        written
            .map_err(|cause| if cause.is_disk_full() { LogError::DiskFull } else { fail(cause) })?;
        let end = self.appender.cursor().position;
        if self.options.flush == Flush::Sync {
            self.appender.syncer().sync_through(end).map_err(fail)?;
        }
        let outcomes = self.machine.apply(Entry { position, payload: &entry[HEADER_BYTES..] });
        self.upkeep.note_log_start(self.machine.log_start(), end);
        outcomes.map_err(fail)
    }

    fn should_save(&self, saved: Position, age: Duration) -> bool {
        let log_bytes = self.appender.cursor().position.0 - saved.0;
        let times_due = (log_bytes / self.options.checkpoint_bytes)
            .max((self.machine.unsaved_bytes() / UNSAVED_BYTES_MAX) as u64);
        // Files go only as far as the checkpoint, so a trim beyond it needs a new one.
        let is_due = times_due > 0 || age > CHECKPOINT_INTERVAL || self.machine.log_start() > saved;
        times_due >= OVERDUE_FACTOR || (log_bytes > 0 && is_due && self.checkpointer.is_idle())
    }

    fn save(&mut self) {
        // After a failure the state may lack part of an entry that the log has.
        if self.checkpointer.wait_until_idle() && self.intake.failure().is_none() {
            let mut changes = Changes::default();
            self.machine.save(&mut changes);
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
