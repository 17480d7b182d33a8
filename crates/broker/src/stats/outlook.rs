//! Figures about the whole store.

use kerolox_message::{Permission, Timestamp};

use super::Stats;
use crate::Error;
use crate::ledger::Ledger;

#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    pub permission: Permission,
    /// When the oldest message in any queue was stored.
    pub oldest: Option<Timestamp>,
    /// The size of all held messages, and when the first of them is due.
    pub held_bytes: u64,
    pub first_due: Option<Timestamp>,
}

impl Stats {
    pub async fn outlook(&self) -> Result<Outlook, Error> {
        let gather = |ledger: &Ledger| {
            let first_due =
                ledger.shared.held.turns([0, 0], 1)?.pop().map(|[due, _]| Timestamp(due));
            let state = ledger.state();
            let permission = state.catalog.permission(ledger.settings.permission);
            Ok(Outlook {
                permission,
                oldest: state.queues.oldest_stored_at(),
                held_bytes: state.holds.bytes(),
                first_due,
            })
        };
        self.ledger.blocking(gather).await
    }
}
