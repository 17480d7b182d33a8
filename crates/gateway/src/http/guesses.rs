//! The addresses that have given wrong passwords lately. The table is bounded. No I/O.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// Wrong passwords from one address, after which it waits out the window.
const FAILURES_MAX: u32 = 10;
const WINDOW: Duration = Duration::from_mins(1);
const ADDRESSES_MAX: usize = 4096;

#[derive(Default)]
pub struct Guesses(HashMap<IpAddr, (Instant, u32)>);

impl Guesses {
    pub fn may_try(&self, address: IpAddr, now: Instant) -> bool {
        let recent = self.0.get(&address).filter(|(since, _)| now - *since < WINDOW);
        recent.is_none_or(|&(_, count)| count < FAILURES_MAX)
    }

    pub fn note_failure(&mut self, address: IpAddr, now: Instant) {
        self.0.retain(|_, (since, _)| now - *since < WINDOW);
        if self.0.len() < ADDRESSES_MAX || self.0.contains_key(&address) {
            self.0.entry(address).or_insert((now, 0)).1 += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_guesses_waits_for_a_minute() {
        let (mut guesses, now, address) =
            (Guesses::default(), Instant::now(), [10, 0, 0, 1].into());
        for _ in 0..FAILURES_MAX {
            assert!(guesses.may_try(address, now));
            guesses.note_failure(address, now);
        }
        assert!(!guesses.may_try(address, now) && guesses.may_try([10, 0, 0, 2].into(), now));
        assert!(guesses.may_try(address, now + WINDOW));
    }
}
