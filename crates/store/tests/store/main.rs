//! The store under a toy state machine, on a disk that fails.
//!
//! `KEROLOX_SEEDS=5000` runs that many seeds of each seeded test, and `KEROLOX_SEEDS=17..18` one.
//! A seed fixes the work and the faults, but not how the store's threads interleave.

#![allow(clippy::unwrap_used)]

mod crashes;
mod damage;
mod directory;
mod journal;
mod refusals;
mod scale;
mod tables;

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;

/// Runs `test` once for each seed, and names the seed that fails.
fn each_seed(default_count: u64, test: impl Fn(&mut Rng)) {
    struct Blame(u64);
    impl Drop for Blame {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with KEROLOX_SEEDS={}..{}", self.0, self.0 + 1);
            }
        }
    }
    for seed in seeds(default_count) {
        let _blame = Blame(seed);
        test(&mut Rng::with_seed(seed));
    }
}

fn seeds(default_count: u64) -> Range<u64> {
    let Ok(wanted) = std::env::var("KEROLOX_SEEDS") else { return 0..default_count };
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    first.parse().unwrap()..end.parse().unwrap()
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: tokio::runtime::Runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(future))
}
