//! The state as the store drives it, and as the rest of the broker shares it.

use std::sync::Arc;

use kerolox_message::Position;
use kerolox_store::{Changes, Checkpoint, Entry, StateMachine, StoreError};
use parking_lot::{RwLock, RwLockWriteGuard};

use super::digests::DigestTable;
use super::{Chunks, Effects, HeldIndex, Outcome, Runs, State};
use crate::arrivals::Arrivals;
use crate::topics::Announcer;

pub(crate) struct Shared {
    /// Locked for writing once an entry, by the log's thread alone.
    pub state: RwLock<State>,
    /// The tables that live on disk, which are read without that lock.
    pub runs: Runs,
    pub digests: DigestTable,
    pub keys: Chunks,
    pub held: HeldIndex,
    pub arrivals: Arrivals,
}

pub(crate) struct Machine {
    shared: Arc<Shared>,
    announcer: Announcer,
    effects: Effects,
}

impl Machine {
    pub fn restore(checkpoint: &Checkpoint, announcer: Announcer) -> Result<Self, StoreError> {
        let state = State::restore(checkpoint)?;
        for (name, _) in state.catalog.topics() {
            announcer.announce(&state.catalog, name);
        }
        let shared = Shared {
            runs: state.queues.runs().clone(),
            digests: state.queues.digests().clone(),
            keys: state.keys.chunks().clone(),
            held: state.holds.index().clone(),
            arrivals: Arrivals::default(),
            state: RwLock::new(state),
        };
        Ok(Self { shared: Arc::new(shared), announcer, effects: Effects::default() })
    }

    pub fn shared(&self) -> Arc<Shared> {
        self.shared.clone()
    }
}

impl StateMachine for Machine {
    type Outcome = Outcome;

    fn apply(&mut self, entry: Entry<'_>) -> Result<Vec<Outcome>, StoreError> {
        let effects = &mut self.effects;
        let mut state = self.shared.state.write();
        state.extent.get_or_default(()).end = entry.end();
        let outcomes = entry.map(|(position, command)| state.apply(position, command, effects));
        let outcomes = outcomes.collect::<Result<_, _>>()?;

        // Outcomes are handed out after this, so a topic is in the routes when its creation is answered.
        let state = RwLockWriteGuard::downgrade(state);
        for name in effects.changed_topics.drain(..) {
            self.announcer.announce(&state.catalog, &name);
        }
        drop(state);
        self.shared.arrivals.wake(effects.stirred_queues.drain(..));
        Ok(outcomes)
    }

    fn unsaved_bytes(&self) -> usize {
        self.shared.state.read().unsaved_bytes()
    }

    fn save(&mut self, changes: &mut Changes) {
        self.shared.state.write().save(changes);
    }

    fn log_start(&self) -> Position {
        self.shared.state.read().extent().start
    }
}
