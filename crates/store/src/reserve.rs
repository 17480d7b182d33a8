//! Disk space that is held back, so that a full disk stops sends and nothing else.
//!
//! The space is a file. A write that finds the disk full shrinks it and tries again, and sends are
//! refused until it is whole again. Unlike a check of the free space, this holds when another
//! program fills the volume.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tracing::{error, info};

use crate::error::{During, is_disk_full};
use crate::{Disk, File, Priority, StoreError};

pub(crate) const NAME: &str = "reserve";

/// A small volume gives up a sixteenth of itself instead.
const RESERVE_BYTES_MAX: u64 = 64 << 20;

/// The reserve is given up in this many steps, so that other programs can take little of it.
const STEPS: u64 = 64;

pub(crate) struct Reserve {
    file: Mutex<Arc<dyn File>>,
    whole: u64,
    held: AtomicU64,
}

impl Reserve {
    pub fn open(disk: &dyn Disk) -> Result<Self, StoreError> {
        let capacity = disk.capacity().during("measure", disk, "")?;
        let whole = (capacity / 16).clamp(1 << 20, RESERVE_BYTES_MAX);
        let file = disk.create(NAME).during("create", disk, NAME)?;
        let reserve = Self { file: Mutex::new(file), whole, held: AtomicU64::new(whole) };
        reserve.allocate();
        Ok(reserve)
    }

    pub fn admits(&self, priority: Priority) -> bool {
        let held = self.held.load(Ordering::Relaxed);
        match priority {
            Priority::Message => held >= self.whole,
            Priority::Move => held >= self.whole / 2,
            Priority::Upkeep => true,
        }
    }

    pub fn holds_a_quarter(&self) -> bool {
        self.held.load(Ordering::Relaxed) >= self.whole / 4
    }

    /// Runs `write` until it succeeds, fails for another reason than space, or the reserve is gone.
    pub fn spend_on<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match write() {
                Err(cause) if is_disk_full(&cause) && self.give_up_step() => {}
                outcome => return outcome,
            }
        }
    }

    pub fn refill(&self) {
        if !self.admits(Priority::Message) {
            self.allocate();
        }
    }

    fn allocate(&self) {
        let file = self.file.lock();
        let is_whole = file.allocate(self.whole).is_ok();
        // A failure may still have taken some space. What lies past the file's end is given back.
        let held = file.size().unwrap_or(0);
        if !is_whole {
            let _ = file.resize(held);
        }
        self.note(held);
    }

    fn give_up_step(&self) -> bool {
        let file = self.file.lock();
        let held = self.held.load(Ordering::Relaxed);
        let left = held.saturating_sub(self.whole / STEPS);
        self.note(left);
        held > 0 && file.resize(left).is_ok()
    }

    fn note(&self, held: u64) {
        let before = self.held.swap(held, Ordering::Relaxed);
        match (before >= self.whole, held >= self.whole) {
            (true, false) => error!("the disk is full: sends are refused until space is freed"),
            (false, true) => info!("the disk has space again: sends are accepted"),
            _ => {}
        }
    }
}
