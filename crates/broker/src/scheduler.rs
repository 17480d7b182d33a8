//! The one scheduler: it looks at each held message when it falls due.
//!
//! Releasing appends a full copy, on the condition that the message is still held when the command
//! is applied. So it happens once, whatever crashes or races.

use std::cell::LazyCell;
use std::ops::Deref;
use std::time::Duration;

use kerolox_message::{Position, Record, Timestamp};
use kerolox_store::{Commands, LogError, Priority, StoreError};
use tokio::time::{sleep, timeout};
use tracing::error;

use crate::Error;
use crate::clock;
use crate::format::command::Command;
use crate::ledger::Ledger;
use crate::retention::rules::Rules;
use crate::state::{Held, Reason, Turn};
use crate::transactions::Transactions;

/// One round takes at most this much, so that sends are not kept waiting behind it.
const ROUND_MESSAGES_MAX: usize = 1024;
const ROUND_BYTES_MAX: usize = 2 << 20;

/// Sleep runs by another clock than due times do. This bounds the error when that one is set.
const SLEEP_MAX: Duration = Duration::from_millis(500);

/// The copy of a leased message outlives its lease by at most this long.
const LEASE_LOOK_INTERVAL: Duration = Duration::from_secs(600);

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// The commands of one round. A full disk refuses only those that carry a record.
#[derive(Default)]
pub(crate) struct Round {
    pub copies: Commands,
    pub upkeep: Commands,
}

#[derive(Clone)]
pub(crate) struct Scheduler {
    ledger: Ledger,
    transactions: Transactions,
}

impl Scheduler {
    pub fn new(ledger: Ledger, transactions: Transactions) -> Self {
        Self { ledger, transactions }
    }

    pub async fn run(self) {
        let held = &self.ledger.shared.held;
        // The scheduler of an earlier tenure may have been stopped with the alarm in its hand.
        held.set_alarm(Turn::default());
        loop {
            let [due, _] = held.alarm();
            let wait = Timestamp(due).since(self.ledger.now());
            if !wait.is_zero() {
                let _ = timeout(wait.min(SLEEP_MAX), held.alarm_moved_up()).await;
                continue;
            }
            let first = held.take_alarm();
            match self.catch_up(first).await {
                Ok(Some(next)) => held.set_alarm(next),
                Ok(None) => {}
                Err(Error::Log(LogError::Failed(_) | LogError::FailedMidway(_))) => return,
                Err(cause) => {
                    // A full disk has been reported already.
                    if !matches!(cause, Error::Log(_)) {
                        error!("timers, retries and transaction checks are held up: {cause}");
                    }
                    held.set_alarm(first);
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Deals with what is due from `first` on, and gives the first turn that it left.
    ///
    /// A round is planned while the last is being committed, but proposed only after it, so that a
    /// refusal cannot change the order of delivery.
    async fn catch_up(&self, mut first: Turn) -> Result<Option<Turn>, Error> {
        let mut last = self.ledger.submit(Commands::default(), Priority::Delivery);
        loop {
            let scheduler = self.clone();
            let plan = move |ledger: &Ledger| scheduler.plan(first, ledger.now());
            let (Round { copies, upkeep }, next) = self.ledger.blocking(plan).await?;
            self.ledger.submit(upkeep, Priority::Upkeep).await?;
            last.await?;
            last = self.ledger.submit(copies, Priority::Delivery);
            match next {
                Some(turn) if self.is_next(turn) => first = turn,
                _ => return Ok(last.await.map(|_| next)?),
            }
        }
    }

    /// It is due, and no turn has been put before it since the alarm was taken.
    fn is_next(&self, turn @ [due, _]: Turn) -> bool {
        Timestamp(due) <= self.ledger.now() && turn <= self.ledger.shared.held.alarm()
    }

    fn plan(&self, mut first: Turn, now: Timestamp) -> Result<(Round, Option<Turn>), Error> {
        let mut round = Round::default();
        // Worked out only if needed: timers, which are most of the work, need no retention rules.
        let rules = LazyCell::new(|| Rules::now(&self.ledger));
        // On a disk that is nearly full, a smaller round may still fit.
        let room = self.ledger.space().room.bytes(Priority::Delivery) / 2;
        let bytes_max = room.clamp(1, ROUND_BYTES_MAX as u64) as usize;
        // Few at first: in a quiet broker most rounds find one message due.
        let mut page = 8;
        loop {
            let turns = self.ledger.shared.held.turns(first, page)?;
            for &turn @ [due, id] in &turns {
                let count = round.copies.count() + round.upkeep.count();
                let is_full = count >= ROUND_MESSAGES_MAX || round.copies.size() >= bytes_max;
                if Timestamp(due) > now || is_full {
                    return Ok((round, Some(turn)));
                }
                // One that was postponed meanwhile has another turn.
                let find = || self.ledger.shared.held.get(Position(id));
                let held = find()?.filter(|held| held.due.0 == due);
                match held.map_or(Ok(()), |held| self.take_turn(held, now, &rules, &mut round)) {
                    // Retention has just moved it. The next round starts with it, so none overtakes.
                    Err(StoreError::NotRetained(_)) if find()? != held => {
                        return Ok((round, Some(turn)));
                    }
                    // It stays held, and is tried again after a restart. The others go on.
                    Err(cause @ (StoreError::Damaged { .. } | StoreError::NotRetained(_))) => {
                        error!("a held message is not delivered: {cause}")
                    }
                    outcome => outcome?,
                }
                first = [due, id + 1];
            }
            if turns.len() < page {
                return Ok((round, None));
            }
            page = (4 * page).min(ROUND_MESSAGES_MAX);
        }
    }

    fn take_turn(
        &self,
        held: Held,
        now: Timestamp,
        rules: &impl Deref<Target = Rules>,
        round: &mut Round,
    ) -> Result<(), StoreError> {
        let Held { id, queue, reason, .. } = held;
        match reason {
            Reason::Timed => {
                let found = self.ledger.read(held.span)?;
                let record = found.record();
                if let Some(due) =
                    clock::due_after_correction(&self.ledger.settings, held, &record, now)
                {
                    Command::Postpone { id, reason, due }.add_to(&mut round.upkeep);
                    return Ok(());
                }
                // A committed transaction goes on being known by its half message.
                let origin =
                    Some(record.prepared_position).filter(|origin| origin.0 > 0).unwrap_or(id);
                let copy = Record { stored_at: now, prepared_position: origin, ..record };
                Command::Release { id, queue }.add_with(&mut round.copies, &copy);
            }
            Reason::Half { checks } => self.transactions.review(held, checks, now, rules, round)?,
            Reason::Undecided | Reason::Leased { .. }
                if rules.drop_if_unwanted(held, &mut round.upkeep)? => {}
            Reason::Undecided => {
                let due = now + rules.retention_of(queue.topic).max(LEASE_LOOK_INTERVAL);
                Command::Postpone { id, reason, due }.add_to(&mut round.upkeep);
            }
            Reason::Leased { .. } => {
                let due = now + LEASE_LOOK_INTERVAL;
                Command::Postpone { id, reason, due }.add_to(&mut round.upkeep);
            }
        }
        Ok(())
    }
}
