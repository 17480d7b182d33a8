//! The memory that many connections share, so that slow peers cannot take all there is.
//!
//! Once a pool is spent, connections wait in line for it, and those that hold a part of it and hardly
//! move are closed. Until then a peer may be as slow as it likes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;

/// While others wait, a connection must move a sixteenth of what it holds in this time.
const GRACE: Duration = Duration::from_secs(2);
const STRIDES: usize = 16;

/// The line moves at this pace, as an answer takes its memory only some time after it is let in.
const PACE: Duration = Duration::from_millis(1);

pub struct Pool {
    limit: usize,
    used: AtomicUsize,
    line: Mutex<()>,
    freed: Notify,
}

impl Pool {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit: bytes, used: 0.into(), line: Mutex::new(()), freed: Notify::new() })
    }

    pub(super) fn is_spent(&self) -> bool {
        self.used.load(Relaxed) >= self.limit
    }

    pub(super) async fn wait_in_line(&self) {
        let _first = self.line.lock().await;
        sleep(PACE).await;
        loop {
            let freed = self.freed.notified();
            if !self.is_spent() {
                return;
            }
            freed.await;
        }
    }

    fn is_wanted(&self) -> bool {
        self.is_spent() || self.line.try_lock().is_err()
    }
}

/// One connection's part of a pool.
pub(super) struct Share {
    pool: Arc<Pool>,
    held: AtomicUsize,
    /// What it has yet to move within the present [`GRACE`].
    owed: AtomicUsize,
    taken: Notify,
}

impl Share {
    pub fn of(pool: &Arc<Pool>) -> Self {
        Self { pool: pool.clone(), held: 0.into(), owed: 0.into(), taken: Notify::new() }
    }

    /// Holds this much from now on, whether or not the pool has it. Calls must not overlap.
    pub fn hold(&self, bytes: usize) {
        let (before, Pool { limit, used, freed, .. }) = (self.held.load(Relaxed), &*self.pool);
        if bytes == before {
            return;
        }
        self.held.store(bytes, Relaxed);
        if bytes > before {
            used.fetch_add(bytes - before, Relaxed);
        } else if used.fetch_sub(before - bytes, Relaxed) >= *limit {
            freed.notify_waiters();
        }
        match (before, bytes) {
            (0, _) => self.taken.notify_one(),
            (_, 0) => self.owed.store(0, Relaxed),
            _ => {}
        }
    }

    /// Only the driver's task calls this and the next.
    pub fn note_moved(&self, bytes: usize) {
        self.owed.store(self.owed.load(Relaxed).saturating_sub(bytes), Relaxed);
    }

    /// Completes when the connection keeps others waiting.
    pub async fn hoarded(&self) {
        loop {
            match self.held.load(Relaxed) {
                0 => self.taken.notified().await,
                held => {
                    self.owed.store(held.div_ceil(STRIDES), Relaxed);
                    Box::pin(sleep(GRACE)).await;
                    if self.owed.load(Relaxed) > 0 && self.pool.is_wanted() {
                        return;
                    }
                }
            }
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.hold(0);
    }
}
