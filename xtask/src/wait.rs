//! Waiting for a condition, with a deadline.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Covers a stock client's slowest timers in a row: routes (30 s), a pull that is never answered
/// (30 s), heartbeat (30 s) and rebalance (20 s).
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Pauses grow from the first to the second: a short wait is timed well, and a long one is cheap.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(500);

/// Calls `attempt` until it succeeds. After [`PATIENCE`], its last error is the result.
pub fn until<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    within(PATIENCE, what, attempt)
}

pub fn within<T>(
    patience: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        let outcome = attempt();
        if outcome.is_ok() || began.elapsed() >= patience {
            return outcome.with_context(|| format!("waited {patience:?} until {what}"));
        }
        thread::sleep((began.elapsed() / 20).clamp(PAUSE_MIN, PAUSE_MAX));
    }
}
