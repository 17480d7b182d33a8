//! The one scheduler: it looks at each held message when it falls due.
//!
//! Releasing appends a full copy, on the condition that the message is still held when the command
//! is applied. So it happens once, whatever crashes or races.

use std::time::Duration;

use kerolox_message::{Position, Record, Timestamp};
use kerolox_store::{Commands, LogError, Priority, StoreError};
use tokio::time::{sleep, timeout};
use tracing::error;

use crate::Error;
use crate::command::Command;
use crate::ledger::Ledger;
use crate::state::Turn;

/// One round takes at most this much, so that sends are not kept waiting behind it.
const ROUND_MESSAGES_MAX: usize = 1024;
const ROUND_BYTES_MAX: usize = 2 << 20;

/// Sleep runs by another clock than due times do. This bounds the error when that one is set.
const SLEEP_MAX: Duration = Duration::from_millis(500);

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub(crate) struct Scheduler {
    ledger: Ledger,
}

impl Scheduler {
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger }
    }

    pub async fn run(self) {
        let held = &self.ledger.shared.held;
        loop {
            let wait = held.earliest_due().since(self.ledger.now());
            if !wait.is_zero() {
                let _ = timeout(wait.min(SLEEP_MAX), held.alarm_moved_up()).await;
                continue;
            }
            let first = held.take_alarm();
            match self.round(first).await {
                Ok(Some(next)) => held.set_alarm(next),
                Ok(None) => {}
                Err(Error::Log(LogError::Failed(_))) => return,
                Err(cause) => {
                    // A full disk has been reported already.
                    if !matches!(cause, Error::Log(_)) {
                        error!("delayed messages are held up: {cause}");
                    }
                    held.set_alarm(first);
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Deals with what is due from `first` on, and gives the first turn that it left.
    async fn round(&self, first: Turn) -> Result<Option<Turn>, Error> {
        let (commands, next) =
            self.ledger.blocking(move |ledger| plan(ledger, first, ledger.now())).await?;
        if !commands.is_empty() {
            self.ledger.propose(commands, Priority::Message).outcomes().await?;
        }
        Ok(next)
    }
}

fn plan(
    ledger: &Ledger,
    mut first: Turn,
    now: Timestamp,
) -> Result<(Commands, Option<Turn>), Error> {
    let mut commands = Commands::default();
    // Few at first: in a quiet broker most rounds find one message due.
    let mut page = 8;
    loop {
        let turns = ledger.shared.held.turns(first, page)?;
        for &turn @ [due, id] in &turns {
            let is_full =
                commands.count() >= ROUND_MESSAGES_MAX || commands.size() >= ROUND_BYTES_MAX;
            if Timestamp(due) > now || is_full {
                return Ok((commands, Some(turn)));
            }
            match release(ledger, Position(id), now, &mut commands) {
                // It stays held, and is tried again after a restart. The others go on.
                Err(cause @ StoreError::Damaged { .. }) => {
                    error!("a delayed message is not delivered: {cause}")
                }
                // It was moved meanwhile, which set the alarm for it again.
                Err(StoreError::NotRetained(_)) => {}
                outcome => outcome?,
            }
            first = [due, id + 1];
        }
        if turns.len() < page {
            return Ok((commands, None));
        }
        page = (4 * page).min(ROUND_MESSAGES_MAX);
    }
}

fn release(
    ledger: &Ledger,
    id: Position,
    now: Timestamp,
    commands: &mut Commands,
) -> Result<(), StoreError> {
    let Some(held) = ledger.shared.held.get(id)? else { return Ok(()) };
    let found = ledger.read(held.span)?;
    let copy = Record { stored_at: now, ..found.record() };
    Command::Release { id }.add_with_records(commands, |out| copy.write_sealed(out));
    Ok(())
}
