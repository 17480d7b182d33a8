//! The thread that syncs an asynchronous log, removes trimmed segments and refills the reserve.

use std::time::Duration;

use kerolox_message::Position;
use parking_lot::{Condvar, Mutex};
use tracing::warn;

use super::Checkpointer;
use crate::StoreError;
use crate::log::{Segments, Syncer};
use crate::reserve::Reserve;

pub(super) struct Upkeep {
    interval: Duration,
    state: Mutex<State>,
    stopped: Condvar,
}

#[derive(Clone, Copy)]
struct State {
    /// What the state machine needs of the log, once it has applied it up to `applied`.
    log_start: Position,
    applied: Position,
    is_stopped: bool,
}

impl Upkeep {
    pub fn new(interval: Duration, log_start: Position, applied: Position) -> Self {
        let state = Mutex::new(State { log_start, applied, is_stopped: false });
        Self { interval, state, stopped: Condvar::new() }
    }

    pub fn note_log_start(&self, log_start: Position, applied: Position) {
        let mut state = self.state.lock();
        (state.log_start, state.applied) = (log_start, applied);
    }

    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.stopped.notify_one();
    }

    pub fn run(
        &self,
        segments: &Segments,
        syncer: &Syncer,
        reserve: &Reserve,
        checkpointer: &Checkpointer,
    ) -> Result<(), StoreError> {
        loop {
            let mut guard = self.state.lock();
            self.stopped.wait_while_for(&mut guard, |state| !state.is_stopped, self.interval);
            let State { log_start, applied, is_stopped } = *guard;
            drop(guard);

            // The command that trimmed is durable before any file goes, and replay keeps its own.
            syncer.sync_through(applied)?;
            // The last byte that was synced stays too: a later segment's name may not be durable.
            let last_synced = Position(applied.0.saturating_sub(1));
            let kept = log_start.min(checkpointer.saved()).min(last_synced);
            if let Err(cause) = segments.remove_before(kept) {
                warn!("{cause}");
            }
            if is_stopped {
                return Ok(());
            }
            reserve.refill();
        }
    }
}
