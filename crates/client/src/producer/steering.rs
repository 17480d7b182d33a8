//! Which queue a message goes to. No I/O here, and the time is handed in.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use crate::java;

/// An answer that took at least the first time keeps sends away for the second, in milliseconds.
/// These are upstream's steps.
const PENALTIES: [(u64, u64); 5] =
    [(15_000, 30_000), (5_000, 10_000), (3_000, 6_000), (1_800, 5_000), (550, 2_000)];

const FAILURE_PENALTY: Duration = Duration::from_secs(10);

/// How a broker has treated sends of late.
pub struct Health {
    epoch: Instant,
    /// Milliseconds after `epoch`.
    shunned_until: AtomicU64,
}

impl Health {
    pub fn new(now: Instant) -> Self {
        Self { epoch: now, shunned_until: AtomicU64::new(0) }
    }

    pub fn answered(&self, took: Duration, now: Instant) {
        let penalty = PENALTIES.iter().find(|(slow, _)| took >= Duration::from_millis(*slow));
        match penalty {
            Some(&(_, millis)) => self.shun(now + Duration::from_millis(millis)),
            None if self.shunned_until.load(Relaxed) > 0 => self.shunned_until.store(0, Relaxed),
            None => {}
        }
    }

    pub fn failed(&self, now: Instant) {
        self.shun(now + FAILURE_PENALTY);
    }

    pub fn is_good(&self, now: Instant) -> bool {
        let until = self.shunned_until.load(Relaxed);
        until == 0 || now >= self.epoch + Duration::from_millis(until)
    }

    fn shun(&self, until: Instant) {
        self.shunned_until.store((until - self.epoch).as_millis() as u64, Relaxed);
    }
}

/// How fit a queue's broker is for the next attempt. Better ones sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    Good,
    Shunned,
    /// It has already failed this very message.
    Tried,
}

/// Takes the fittest of `count` queues in turn. There must be at least one.
pub fn in_turn(turn: usize, count: usize, fitness: impl Fn(usize) -> Fitness) -> usize {
    if fitness(turn % count) == Fitness::Good {
        return turn % count;
    }
    // Not simply the next good queue, which would get the whole share of a bad broker.
    let all: Vec<_> = (0..count).map(fitness).collect();
    let best = all.iter().min();
    let fittest: Vec<_> = (0..count).filter(|&index| Some(&all[index]) == best).collect();
    let unfit_turns = turn / count * (count - fittest.len()) + turn % count;
    fittest[unfit_turns % fittest.len()]
}

/// The queue of a sharding key, out of `count`.
pub fn by_key(key: &str, count: usize) -> usize {
    java::hash(key).unsigned_abs() as usize % count
}

#[cfg(test)]
mod tests {
    use super::Fitness::*;
    use super::*;

    fn spread(queues: &[Fitness]) -> Vec<usize> {
        let mut sends = vec![0; queues.len()];
        (0..1200).for_each(|turn| sends[in_turn(turn, queues.len(), |at| queues[at])] += 1);
        sends
    }

    #[test]
    fn sends_spread_evenly_over_the_fittest_queues() {
        assert_eq!(spread(&[Good; 4]), [300; 4]);
        assert_eq!(spread(&[Shunned, Good, Good, Good]), [0, 400, 400, 400]);
        assert_eq!(spread(&[Good, Good, Good, Good, Shunned, Tried]), [300, 300, 300, 300, 0, 0]);
        assert_eq!(spread(&[Tried, Tried, Shunned, Shunned]), [0, 0, 600, 600]);
        assert_eq!(spread(&[Tried, Tried]), [600, 600]);
    }

    #[test]
    fn a_slow_or_failed_broker_is_shunned_for_a_while() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let health = Health::new(start);
        health.answered(Duration::from_millis(549), start);
        assert!(health.is_good(start));

        health.answered(Duration::from_millis(550), start);
        assert!(!health.is_good(at(1999)) && health.is_good(at(2000)));

        health.failed(start);
        assert!(!health.is_good(at(9999)) && health.is_good(at(10_000)));
        health.answered(Duration::from_millis(1), at(5));
        assert!(health.is_good(at(5)));
    }

    #[test]
    fn a_negative_hash_counts_by_its_size() {
        assert_eq!(by_key("a", 8), 97 % 8);
        assert_eq!(by_key("polygenelubricants", 3), (1 << 31) % 3);
    }
}
