//! Transactions. A half message is a held message that waits for its producer's decision.
//!
//! Commit and rollback both count only if it is still held when they are applied, so the first
//! decision is final. Without one, the scheduler has it checked, and in the end gives up on it.

use std::collections::VecDeque;

use kerolox_message::{Position, Properties, Record, Timestamp, name, property, sys_flag};
use kerolox_store::{Commands, Priority, StoreError};
use tracing::warn;

use crate::Error;
use crate::batch::Batch;
use crate::clients::Clients;
use crate::format::command::Command;
use crate::ledger::Ledger;
use crate::query::check_topic;
use crate::retention::rules::Rules;
use crate::scheduler::Round;
use crate::send::{Wishes, push_if_room};
use crate::state::{Held, Outcome, Reason};

/// Decisions that arrive together are proposed in parts of about this size.
const PART_BYTES_MAX: usize = 2 << 20;

/// A producer's word on a half message. All that it says of the message must be true.
#[derive(Clone, Debug)]
pub struct Decision {
    pub position: Position,
    pub producer_group: String,
    pub topic: Option<String>,
    pub unique_id: Option<String>,
    pub commits: bool,
}

#[derive(Clone)]
pub struct Transactions {
    ledger: Ledger,
    clients: Clients,
}

impl Transactions {
    pub(crate) fn new(ledger: Ledger, clients: Clients) -> Self {
        Self { ledger, clients }
    }

    /// Proposes decisions in their order. The future that it returns gives a verdict on each.
    pub async fn end(
        &self,
        decisions: Vec<Decision>,
    ) -> Result<impl Future<Output = Vec<Result<(), Error>>> + use<>, Error> {
        let (mut rest, mut verdicts) = (VecDeque::from(decisions), Vec::new());
        let last = loop {
            if rest.is_empty() {
                break None;
            }
            let plan = move |ledger: &Ledger| {
                let (mut batch, now) = (Batch::default(), ledger.now());
                let mut priority = Priority::Upkeep;
                while batch.size() < PART_BYTES_MAX
                    && let Some(decision) = rest.pop_front()
                {
                    batch.add(|commands| decide(ledger, &decision, now, commands));
                    if decision.commits {
                        priority = Priority::Delivery;
                    }
                }
                Ok((batch.propose(ledger, priority, || Error::NoTransaction), rest))
            };
            let proposed;
            (proposed, rest) = self.ledger.blocking(plan).await?;
            if rest.is_empty() && !proposed.is_congested() {
                break Some(proposed);
            }
            verdicts.extend(proposed.verdicts().await);
        };
        Ok(async move {
            if let Some(last) = last {
                verdicts.extend(last.verdicts().await);
            }
            verdicts
        })
    }

    /// Starts the checks of an undecided transaction over. `position` is that of its half message,
    /// or of its entry in [`name::UNDECIDED_TOPIC`].
    pub async fn resume(&self, position: Position, topic: Option<String>) -> Result<(), Error> {
        let find = move |ledger: &Ledger| {
            let found = ledger.view(position)?;
            check_topic(&found.record(), topic.as_deref())?;
            let id = found.record().prepared_position;
            half(ledger, if id == Position(0) { position } else { id })
        };
        let id = self.ledger.blocking(find).await?.id;
        let (reason, due) = (Reason::Half { checks: 0 }, self.ledger.now());
        match self.ledger.commit([Command::Postpone { id, reason, due }]).await?[..] {
            [Outcome::Done] => Ok(()),
            _ => Err(Error::NoTransaction),
        }
    }

    /// The scheduler's turn for a half message. Only a check that reached a producer is counted.
    /// May wait for the disk.
    pub(crate) fn review(
        &self,
        held: Held,
        checks: u32,
        now: Timestamp,
        rules: &Rules,
        round: &mut Round,
    ) -> Result<(), StoreError> {
        let (id, settings) = (held.id, &self.ledger.settings);
        if !self.ledger.state().catalog.has_topic(held.queue.topic) {
            Command::Discard { id }.add_to(&mut round.upkeep);
            return Ok(());
        }
        let found = self.ledger.read(held.span)?;
        let half = Record { position: id, store_host: settings.store_host, ..found.record() };
        let group = half.properties.get(property::PRODUCER_GROUP).unwrap_or_default();

        let has_checks = checks < settings.transaction_checks;
        let was_asked = has_checks && {
            let count = (checks + 1).to_string();
            let properties = with(half.properties, &[(property::CHECK_COUNT, &count)]);
            let half = Record { properties: Properties(&properties), ..half };
            let mut producers = self.clients.producers(group);
            fastrand::shuffle(&mut producers);
            producers.iter().any(|producer| producer.link.check_transaction(&half))
        };
        if was_asked || has_checks && !rules.is_old(held.queue.topic, id, half.stored_at)? {
            let reason = Reason::Half { checks: checks + u32::from(was_asked) };
            let due = now + settings.transaction_check_interval;
            Command::Postpone { id, reason, due }.add_to(&mut round.upkeep);
            return Ok(());
        }

        let topic = name::UNDECIDED_TOPIC;
        warn!(?group, %id, checks, "a transaction is still undecided; find it in {topic}");
        let Ok(queue) = self.ledger.state().catalog.queue(topic, 0) else { return Ok(()) };
        let added = [
            (property::REAL_TOPIC, half.topic),
            (property::REAL_QUEUE, &half.queue.to_string()),
            (property::CHECK_COUNT, &checks.to_string()),
        ];
        let properties = with(half.properties, &added);
        let entry = Record {
            topic,
            queue: 0,
            sys_flag: half.sys_flag & !sys_flag::TRANSACTION,
            stored_at: now,
            prepared_position: id,
            properties: Properties(&properties),
            ..found.record()
        };
        Command::GiveUp { id, due: now + rules.retention_of(held.queue.topic), queue }
            .add_with(&mut round.copies, &entry);
        Ok(())
    }
}

fn half(ledger: &Ledger, id: Position) -> Result<Held, Error> {
    let is_half = |held: &Held| matches!(held.reason, Reason::Half { .. } | Reason::Undecided);
    ledger.shared.held.get(id)?.filter(is_half).ok_or(Error::NoTransaction)
}

fn decide(
    ledger: &Ledger,
    decision: &Decision,
    now: Timestamp,
    commands: &mut Commands,
) -> Result<(), Error> {
    let id = decision.position;
    let (held, found) = ledger.read_held(|| half(ledger, id))?;
    let half = found.record();
    let differs = |key, given: &str| half.properties.get(key) != Some(given);
    if differs(property::PRODUCER_GROUP, &decision.producer_group)
        || decision.unique_id.as_ref().is_some_and(|given| differs(property::UNIQUE_ID, given))
        || check_topic(&half, decision.topic.as_deref()).is_err()
    {
        return Err(Error::IllegalOperation(format!(
            "the transaction at position {id} has another producer group, topic or id; \
             repeat those of its send"
        )));
    }
    if !decision.commits {
        Command::Discard { id }.add_to(commands);
        return Ok(());
    }

    let mut properties = String::with_capacity(half.properties.0.len());
    half.properties.copy_to(&mut properties, |key| key != property::TRANSACTION_PREPARED);
    let copy = Record {
        sys_flag: half.sys_flag & !sys_flag::TRANSACTION | sys_flag::TRANSACTION_COMMIT,
        stored_at: now,
        prepared_position: id,
        properties: Properties(&properties),
        ..half
    };
    let command = match Wishes::read(half.properties)?.due(now, &ledger.settings) {
        Some(due) => Command::Defer { id, due, at: now },
        None => Command::Release { id, queue: held.queue },
    };
    command.add_with(commands, &copy);
    Ok(())
}

/// Properties with those of `added` that fit.
fn with(properties: Properties<'_>, added: &[(&str, &str)]) -> String {
    let mut encoded = properties.0.to_owned();
    added.iter().for_each(|(key, value)| push_if_room(&mut encoded, key, value));
    encoded
}
