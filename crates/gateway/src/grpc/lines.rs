//! Parked receives wait in line, so that a message wakes one of them and not thousands.
//!
//! Only the first in a line watches the queues. Members of a group take from the same offsets, so
//! whatever one of them could take, the first can.

use std::collections::HashMap;
use std::sync::Arc;

use kerolox_broker::Name;
use parking_lot::Mutex;
use tokio::sync::{Mutex as Line, MutexGuard};

/// A group, a topic, and one of its queues or any.
type Key = (Name, Name, Option<u32>);

#[derive(Default)]
pub(super) struct Lines(Mutex<HashMap<Key, Arc<Line<()>>>>);

impl Lines {
    pub fn join(&self, key: Key) -> Place<'_> {
        let line = self.0.lock().entry(key.clone()).or_default().clone();
        Place { lines: self, key, line: Some(line) }
    }
}

/// A line is removed when its last place is given up.
pub(super) struct Place<'a> {
    lines: &'a Lines,
    key: Key,
    line: Option<Arc<Line<()>>>,
}

impl Place<'_> {
    /// Waits until all who came earlier have left.
    pub async fn first(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.line.as_ref()?.lock().await)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        // Dropped under the lock, so that of two who leave together one sees itself last.
        if self.line.take().is_some_and(|line| Arc::strong_count(&line) == 2) {
            lines.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_is_first_at_a_time_and_an_empty_line_is_removed() {
        let lines = Lines::default();
        let [a, b, other] =
            ["g", "g", "h"].map(|group| lines.join((group.into(), "t".into(), None)));
        let first = a.first().now_or_never().unwrap();
        assert!(b.first().now_or_never().is_none() && other.first().now_or_never().is_some());
        drop(first);
        assert!(b.first().now_or_never().is_some());
        drop((a, b, other));
        assert!(lines.0.lock().is_empty());
    }
}
