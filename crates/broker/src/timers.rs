//! Recalling a timed message. Sending holds it, and the scheduler releases it.

use kerolox_message::{Position, Timestamp, property};

use crate::Error;
use crate::format::command::Command;
use crate::ledger::{Ledger, Work};
use crate::send::Wishes;
use crate::state::{Held, Outcome, Reason};

/// What the receipt of a timed message said. All of it must be true.
#[derive(Clone, Debug)]
pub struct Timer {
    pub topic: String,
    pub position: Position,
    pub due: Timestamp,
    /// `None` if the sender gave it none.
    pub unique_id: Option<String>,
}

#[derive(Clone)]
pub struct Timers {
    ledger: Ledger,
}

impl Timers {
    pub(crate) fn new(ledger: Ledger) -> Self {
        Self { ledger }
    }

    /// Success means that the message is never delivered.
    pub async fn recall(&self, timer: Timer) -> Result<(), Error> {
        let id = timer.position;
        let topic = self.ledger.state().catalog.topic(&timer.topic)?.id;
        let check = move |ledger: &Ledger| {
            let is_named = |held: &Held| (held.reason, held.queue.topic) == (Reason::Timed, topic);
            let find = || ledger.shared.held.get(id)?.filter(is_named).ok_or(Error::NoTimer);
            let (held, found) = ledger.read_held(find)?;
            // Its due time has changed since the receipt if the clock was set back.
            let promised = Wishes::read(found.record().properties)?
                .due(found.record().stored_at, &ledger.settings);
            if held.due != timer.due && promised != Some(timer.due) {
                return Err(Error::NoTimer);
            }
            let unique_id = found.record().properties.get(property::UNIQUE_ID);
            let is_same = timer.unique_id.is_none() || timer.unique_id.as_deref() == unique_id;
            is_same.then_some(()).ok_or(Error::NoTimer)
        };
        self.ledger.reading(Work::Read, check).await?;
        match self.ledger.commit([Command::Discard { id }]).await?[..] {
            [Outcome::Done] => Ok(()),
            _ => Err(Error::NoTimer),
        }
    }
}
