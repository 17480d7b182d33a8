//! The proposals that wait for the writer.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use tracing::error;

use crate::seam::Verdict;
use crate::{Commands, LogError, Pending, StoreError};

/// With more than this waiting, proposers are told to hold back. Each may add one more proposal.
const BACKLOG_BYTES_MAX: usize = 16 << 20;

/// An entry ends with the proposal that takes it to this size.
const ENTRY_BYTES_MAX: usize = 4 << 20;

pub(super) struct Proposal<O> {
    id: u64,
    pub commands: Commands,
    verdict: oneshot::Sender<Verdict<O>>,
}

impl<O> Proposal<O> {
    pub fn decide(self, verdict: Verdict<O>) {
        // The proposer need not be waiting.
        let _ = self.verdict.send(verdict);
    }
}

pub(super) struct Intake<O> {
    state: Mutex<State<O>>,
    changed: Condvar,
}

struct State<O> {
    /// In the order of their ids.
    waiting: VecDeque<Proposal<O>>,
    backlog: usize,
    next_id: u64,
    /// Why no more are taken.
    ended: Option<LogError>,
}

impl<O> Default for Intake<O> {
    fn default() -> Self {
        let state = State { waiting: VecDeque::new(), backlog: 0, next_id: 0, ended: None };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<O: Send + 'static> Intake<O> {
    pub fn propose(self: &Arc<Self>, commands: Commands, has_space: bool) -> Pending<O> {
        let (sender, verdict) = oneshot::channel();
        let mut state = self.state.lock();
        let id = state.next_id;
        state.next_id += 1;
        let proposal = Proposal { id, commands, verdict: sender };
        match &state.ended {
            Some(cause) => proposal.decide(Err(cause.clone())),
            None if !has_space => proposal.decide(Err(LogError::DiskFull)),
            None => {
                state.backlog += proposal.commands.size();
                state.waiting.push_back(proposal);
            }
        }
        let is_congested = state.backlog > BACKLOG_BYTES_MAX;
        drop(state);
        self.changed.notify_one();
        let intake = self.clone();
        Pending { verdict, withdraw: Box::new(move || intake.withdraw(id)), is_congested }
    }
}

impl<O> Intake<O> {
    fn withdraw(&self, id: u64) {
        let mut state = self.state.lock();
        let place = state.waiting.binary_search_by_key(&id, |proposal| proposal.id);
        if let Some(proposal) = place.ok().and_then(|place| state.waiting.remove(place)) {
            state.backlog -= proposal.commands.size();
            proposal.decide(Err(LogError::Overloaded));
        }
    }

    /// Moves one entry's worth of proposals to `taken`, waiting up to `pause` for the first.
    /// Returns false once there will be no more.
    pub fn take(&self, taken: &mut Vec<Proposal<O>>, pause: Duration) -> bool {
        let mut state = self.state.lock();
        if state.waiting.is_empty() && state.ended.is_none() {
            self.changed.wait_for(&mut state, pause);
        }
        let before = state.backlog;
        while before - state.backlog < ENTRY_BYTES_MAX
            && let Some(proposal) = state.waiting.pop_front()
        {
            state.backlog -= proposal.commands.size();
            taken.push(proposal);
        }
        !taken.is_empty() || state.ended.is_none()
    }

    /// Takes no more proposals. Those that wait are still written.
    pub fn close(&self) {
        self.state.lock().ended.get_or_insert(LogError::Closed);
        self.changed.notify_one();
    }

    pub fn failure(&self) -> Option<LogError> {
        self.state.lock().ended.clone().filter(|cause| *cause != LogError::Closed)
    }

    /// Runs one of the log's threads. If it fails, the log takes no more writes.
    pub fn fail_with(&self, work: impl FnOnce() -> Result<(), StoreError>) {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => {}
            Ok(Err(cause)) => drop(self.fail(&cause.to_string())),
            Err(_) => drop(self.fail("a bug in Kerolox stopped the log; please report it")),
        }
    }

    /// Refuses all proposals from now on, and returns the refusal. The first cause stands.
    pub fn fail(&self, cause: &str) -> LogError {
        let mut state = self.state.lock();
        if let Some(earlier @ LogError::Failed(_)) = &state.ended {
            return earlier.clone();
        }
        let failure = LogError::Failed(cause.into());
        error!("{failure}");
        state.ended = Some(failure.clone());
        state.backlog = 0;
        state.waiting.drain(..).for_each(|proposal| proposal.decide(Err(failure.clone())));
        self.changed.notify_one();
        failure
    }
}
