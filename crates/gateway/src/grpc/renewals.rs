//! The leases that are renewed for one push consumer, which never extends one itself. No I/O, no
//! clock.
//!
//! A renewal keeps the handle, so an acknowledgement need not come by here: the broker passes over
//! leases that have ended, and they are weeded out as the list grows.

use kerolox_broker::pop::Handle;
use tokio::time::Instant;

use super::Limits;

/// The list may grow to this without being weeded.
const SHORT: usize = 64;

#[derive(Default)]
pub(super) struct Renewals {
    leases: Vec<Renewed>,
    length_when_weeded: usize,
}

struct Renewed {
    handle: Handle,
    /// The one that the message was sent on.
    connection: u64,
    received_at: Instant,
    renewed_at: Instant,
}

impl Renewals {
    pub fn add(
        &mut self,
        handles: Vec<Handle>,
        connection: u64,
        now: Instant,
        is_leased: impl Fn(&Handle) -> bool,
    ) {
        if self.leases.len() >= SHORT.max(2 * self.length_when_weeded) {
            self.weed(is_leased);
        }
        let new = |handle| Renewed { handle, connection, received_at: now, renewed_at: now };
        self.leases.extend(handles.into_iter().map(new));
    }

    pub fn weed(&mut self, is_leased: impl Fn(&Handle) -> bool) {
        self.leases.retain(|lease| is_leased(&lease.handle));
        self.length_when_weeded = self.leases.len();
        self.leases.shrink_to(2 * self.leases.len());
    }

    /// Gives the leases that are half over, and counts them as renewed.
    pub fn due(&mut self, now: Instant, limits: &Limits) -> Vec<Handle> {
        self.leases.retain(|lease| now - lease.received_at < limits.renewed);
        let due = self.leases.iter_mut().filter(|lease| now - lease.renewed_at >= limits.lease / 2);
        let renew = |lease: &mut Renewed| {
            lease.renewed_at = now;
            lease.handle.clone()
        };
        due.map(renew).collect()
    }

    /// Gives up the leases of one connection, or of all.
    pub fn take(&mut self, connection: Option<u64>) -> Vec<Handle> {
        let is_meant = |lease: &mut Renewed| connection.is_none_or(|id| id == lease.connection);
        self.leases.extract_if(.., is_meant).map(|lease| lease.handle).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kerolox_message::{QueueOffset, Timestamp};

    use super::*;

    fn handle(offset: u64) -> Vec<Handle> {
        let (offset, token) = (QueueOffset(offset), Timestamp(1));
        vec![Handle { group: "g".into(), topic: "t".into(), queue: 0, offset, token }]
    }

    #[test]
    fn a_lease_is_renewed_at_half_time_for_three_hours() {
        let (mut renewals, start) = (Renewals::default(), Instant::now());
        renewals.add(handle(0), 0, start, |_| true);
        let due = |at| renewals.due(start + Duration::from_secs(at), &Limits::default()).len();
        assert_eq!([29, 30, 59, 60, 10_799, 10_830].map(due), [0, 1, 0, 1, 1, 0]);
    }

    #[test]
    fn acknowledged_leases_do_not_pile_up() {
        let (mut renewals, now) = (Renewals::default(), Instant::now());
        for offset in 0..10_000 {
            renewals.add(handle(offset), 0, now, |handle| handle.offset == QueueOffset(7));
        }
        let kept = renewals.take(None);
        assert!(kept.len() <= SHORT && kept[0].offset == QueueOffset(7), "{kept:?}");
    }
}
