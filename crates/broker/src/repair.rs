//! Reads that meet damage in a replicated log: they have it repaired, and read again.

use std::collections::BTreeSet;

use kerolox_message::Position;
use kerolox_store::{Repair, StoreError};
use parking_lot::Mutex;

use crate::Error;
use crate::ledger::Ledger;

/// Past this many, the earliest is forgotten, and the other nodes are asked about it again.
const REMEMBERED_MAX: usize = 4096;

/// The positions of the messages of which no node has an intact copy.
#[derive(Default)]
pub(crate) struct LostMessages(Mutex<BTreeSet<Position>>);

impl LostMessages {
    fn add(&self, position: Position) {
        let mut lost = self.0.lock();
        if lost.len() >= REMEMBERED_MAX {
            lost.pop_first();
        }
        lost.insert(position);
    }
}

impl Ledger {
    /// Has the damage that `cause` names repaired. `None` if it names none, or the log has no replicas.
    pub async fn repair(&self, cause: &StoreError) -> Option<Repair> {
        let position = cause.damaged_position()?;
        let outcome = self.repair_log(position)?.await;
        if outcome == Repair::NoIntactCopy {
            self.lost_messages.add(position);
        }

        Some(outcome)
    }

    /// Succeeds if the read that failed with `cause` is worth trying again. `repaired` remembers the
    /// last repair, as a message that is damaged in an intact entry is the same on every node.
    pub async fn repair_or_fail(
        &self,
        cause: StoreError,
        repaired: &mut Option<Position>,
    ) -> Result<(), Error> {
        let (Some(position), Some(outcome)) = (cause.damaged_position(), self.repair(&cause).await)
        else {
            return Err(cause.into());
        };
        let is_repeat = repaired.replace(position) == Some(position);
        let is_copied_damage = is_repeat && matches!(cause, StoreError::Damaged { .. });
        match outcome {
            Repair::Done if !is_repeat => Ok(()),
            Repair::Done if !is_copied_damage => Err(cause.into()),
            Repair::Postponed => Err(Error::NotRepaired(self.place(position))),
            Repair::Done | Repair::NoIntactCopy => {
                self.lost_messages.add(position);
                Err(Error::NoIntactCopy(self.place(position)))
            }
        }
    }

    fn place(&self, position: Position) -> String {
        let (path, offset) = self.reader.place(position);
        format!("byte {offset} of {}", path.display())
    }
}
