//! What every feature stands on: the state to read, the log to change it through, and the clock.

use std::ops::Deref;
use std::sync::Arc;

use kerolox_message::{Permission, Timestamp};
use kerolox_store::{Commands, Log, LogError, LogReader, Pending, Priority};
use parking_lot::RwLockReadGuard;
use tokio::sync::Semaphore;

use crate::format::command::{self, Command};
use crate::run_cache::RunCache;
use crate::state::{Outcome, Shared, State};
use crate::{Clock, Error, Settings};

/// The log shares the pool of blocking threads, and must never queue behind cold reads.
const DISK_TURNS: usize = 16;

#[derive(Clone)]
pub(crate) struct Ledger(Arc<Parts>);

pub(crate) struct Parts {
    pub settings: Arc<Settings>,
    pub reader: LogReader,
    pub shared: Arc<Shared>,
    pub run_cache: RunCache,
    clock: Arc<dyn Clock>,
    log: Arc<dyn Log<Outcome>>,
    disk_turns: Arc<Semaphore>,
}

impl Deref for Ledger {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Ledger {
    pub fn new(
        settings: Arc<Settings>,
        clock: Arc<dyn Clock>,
        log: Arc<dyn Log<Outcome>>,
        reader: LogReader,
        shared: Arc<Shared>,
    ) -> Self {
        Self(Arc::new(Parts {
            settings,
            reader,
            shared,
            run_cache: RunCache::default(),
            clock,
            log,
            disk_turns: Arc::new(Semaphore::new(DISK_TURNS)),
        }))
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Hold this briefly, never twice and never across a read of the disk: commits wait for it.
    /// A feature takes its own lock first.
    pub fn state(&self) -> RwLockReadGuard<'_, State> {
        self.shared.state.read()
    }

    /// Checks that both the broker and a topic allow reading, or writing.
    pub fn check_permission(
        &self,
        state: &State,
        topic: &str,
        granted: Permission,
        wanted: Permission,
    ) -> Result<(), Error> {
        let action = if wanted == Permission::READ { "reading" } else { "writing" };
        if !state.catalog.permission(self.settings.permission).allows(wanted) {
            let broker = &self.settings.broker_name;
            return Err(Error::Forbidden(format!(
                "broker {broker} does not allow {action}; use another, or change its brokerPermission"
            )));
        }
        if !granted.allows(wanted) {
            return Err(Error::Forbidden(format!(
                "topic {topic:?} does not allow {action}; change its permission"
            )));
        }
        Ok(())
    }

    pub fn propose(&self, commands: Commands, priority: Priority) -> Pending<Outcome> {
        self.log.propose(commands, priority)
    }

    /// Proposes commands that carry no message, at once. The future waits until they are applied.
    pub fn commit<I: IntoIterator<Item = Command>>(
        &self,
        commands: I,
    ) -> impl Future<Output = Result<Vec<Outcome>, LogError>> + use<I> {
        self.submit(command::encode_all(commands), Priority::Upkeep)
    }

    /// Proposes commands at once, if there are any. The future waits until they are applied.
    pub fn submit(
        &self,
        commands: Commands,
        priority: Priority,
    ) -> impl Future<Output = Result<Vec<Outcome>, LogError>> + use<> {
        let pending = (!commands.is_empty()).then(|| self.propose(commands, priority));
        async move {
            match pending {
                Some(pending) => pending.outcomes().await,
                None => Ok(Vec::new()),
            }
        }
    }

    /// Runs work that may wait for the disk, off the runtime's threads.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (ledger, turn) = (self.clone(), self.disk_turns.clone().acquire_owned().await);
        let work = move || {
            let _turn = turn;
            work(&ledger)
        };
        self.reader.disk().offload(work).await
    }

    pub fn is_current(&self) -> bool {
        self.log.is_current()
    }
}
