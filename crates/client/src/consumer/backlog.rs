//! All of a consumer's lanes, served in turn. No I/O here, and the time is handed in.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use super::lane::{Hold, Lane, Lock};
use super::progress::Limits;
use crate::{Delivery, Queue};

/// Names a run of a handler, to end it by.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub lane: u64,
    pub epoch: u64,
}

#[derive(Default)]
pub struct Backlog {
    lanes: BTreeMap<u64, Lane>,
    /// The lanes that were ready when last looked at, the next to be served first.
    ring: VecDeque<u64>,
    next_id: u64,
    /// These stay paused if they are lost and regained.
    paused: HashSet<Queue>,
    pub is_suspended: bool,
    pub is_closed: bool,
}

impl Backlog {
    pub fn open(&mut self, queue: Queue, is_ordered: bool, lock: Lock) -> Arc<Hold> {
        self.next_id += 1;
        let mut lane = Lane::new(self.next_id, queue, is_ordered, lock);
        lane.is_paused = self.paused.contains(&lane.hold.queue);
        self.lanes.entry(self.next_id).or_insert(lane).hold.clone()
    }

    pub fn remove(&mut self, id: u64) {
        self.lanes.remove(&id);
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.values()
    }

    /// Changes a lane, if it is still there.
    pub fn change<T>(
        &mut self,
        id: u64,
        now: Instant,
        change: impl FnOnce(&mut Lane) -> T,
    ) -> Option<T> {
        let lane = self.lanes.get_mut(&id)?;
        let outcome = change(lane);
        list_if_ready(lane, &mut self.ring, now);
        Some(outcome)
    }

    pub fn change_all(&mut self, now: Instant, mut change: impl FnMut(&mut Lane)) {
        for lane in self.lanes.values_mut() {
            change(lane);
            list_if_ready(lane, &mut self.ring, now);
        }
    }

    pub fn set_paused(&mut self, queue: &Queue, is_paused: bool, now: Instant) {
        match is_paused {
            true => self.paused.insert(queue.clone()),
            false => self.paused.remove(queue),
        };
        self.change_all(now, |lane| {
            if lane.hold.queue == *queue {
                lane.is_paused = is_paused;
            }
        });
    }

    /// Gives each lane its limits, which depend on how many lanes its topic has.
    pub fn share_limits(&mut self, per_queue: Limits, per_topic: Limits) {
        let mut counts = HashMap::<String, usize>::new();
        for lane in self.lanes.values().filter(|lane| !lane.is_stopped()) {
            *counts.entry(lane.hold.queue.topic().into()).or_default() += 1;
        }
        for lane in self.lanes.values_mut() {
            let queues = counts.get(lane.hold.queue.topic()).copied().unwrap_or(1);
            lane.limits = per_queue.within(per_topic, queues);
            lane.hold.has_room.notify_one();
        }
    }

    /// Whether [`Self::take`] is worth calling.
    pub fn may_have_work(&self) -> bool {
        !self.ring.is_empty() && !self.is_suspended
    }

    /// Moves up to `count` messages of one queue into `out`.
    pub fn take(&mut self, count: usize, now: Instant, out: &mut Vec<Delivery>) -> Option<Run> {
        while self.may_have_work() {
            let id = self.ring.pop_front()?;
            let Some(lane) = self.lanes.get_mut(&id) else { continue };
            lane.is_listed = false;
            if lane.is_ready(now) {
                let epoch = lane.begin_run(count, out);
                list_if_ready(lane, &mut self.ring, now);
                return Some(Run { lane: id, epoch });
            }
        }
        None
    }
}

fn list_if_ready(lane: &mut Lane, ring: &mut VecDeque<u64>, now: Instant) {
    if !lane.is_listed && lane.is_ready(now) {
        lane.is_listed = true;
        ring.push_back(lane.hold.id);
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::time::Duration;

    use super::*;
    use crate::delivery::tests::deliveries;

    const SECOND: Duration = Duration::from_secs(1);

    struct Bench {
        backlog: Backlog,
        now: Instant,
    }

    impl Bench {
        fn new() -> Self {
            Self { backlog: Backlog::default(), now: Instant::now() }
        }

        fn open(&mut self, is_ordered: bool, lock: Lock, offsets: Range<u64>) -> u64 {
            let queue = Queue::new("t", "b", self.backlog.next_id as u32);
            let id = self.backlog.open(queue, is_ordered, lock).id;
            self.lane(id, |lane| {
                lane.start_at(offsets.start);
                let plan = lane.plan_pull(32).unwrap();
                lane.accept(plan, deliveries(offsets.clone()), offsets.end);
            });
            id
        }

        fn lane<T>(&mut self, id: u64, change: impl FnOnce(&mut Lane) -> T) -> T {
            self.backlog.change(id, self.now, change).unwrap()
        }

        fn take(&mut self) -> Option<(Run, Delivery)> {
            let mut out = Vec::new();
            Some((self.backlog.take(1, self.now, &mut out)?, out.remove(0)))
        }

        fn finish(&mut self, (run, delivery): (Run, Delivery)) -> u64 {
            self.lane(run.lane, |lane| {
                lane.end_run(run.epoch, &[delivery], Vec::new());
                lane.progress().unwrap().resume_at()
            })
        }

        fn drain(&mut self) -> Vec<u64> {
            std::iter::from_fn(|| self.take()).map(|(_, delivery)| delivery.offset()).collect()
        }
    }

    #[test]
    fn queues_are_served_in_turn_unless_paused_or_suspended() {
        let mut bench = Bench::new();
        for offsets in [0..3, 10..12, 20..21] {
            bench.open(false, Lock::NotNeeded, offsets);
        }
        bench.backlog.set_paused(&Queue::new("t", "b", 2), true, bench.now);
        bench.backlog.is_suspended = true;
        assert!(bench.take().is_none());
        bench.backlog.is_suspended = false;
        assert_eq!(bench.drain(), [0, 10, 1, 11, 2]);
        bench.backlog.set_paused(&Queue::new("t", "b", 2), false, bench.now);
        assert_eq!(bench.drain(), [20]);
    }

    #[test]
    fn an_ordered_queue_waits_for_its_failed_message() {
        let mut bench = Bench::new();
        bench.open(true, Lock::NotNeeded, 0..2);
        let (run, first) = bench.take().unwrap();
        assert!(bench.take().is_none());

        let due = bench.now + SECOND;
        bench.lane(run.lane, |lane| lane.end_run(run.epoch, &[], vec![(due, first)]));
        assert_eq!(bench.lane(run.lane, |lane| lane.wake_delayed(due - SECOND)), Some(due));
        assert!(bench.take().is_none());

        assert_eq!(bench.lane(run.lane, |lane| lane.wake_delayed(due)), None);
        let again = bench.take().unwrap();
        assert_eq!(again.1.offset(), 0);
        assert_eq!(bench.finish(again), 1);
        assert_eq!(bench.drain(), [1]);
    }

    #[test]
    fn a_lock_that_has_run_out_stops_the_queue() {
        let mut bench = Bench::new();
        bench.open(true, Lock::TrustedUntil(bench.now + SECOND), 0..2);
        let first = bench.take().unwrap();
        bench.finish(first);
        bench.now += SECOND;
        assert!(bench.take().is_none());
    }

    #[test]
    fn a_seek_voids_the_pull_and_the_handlers_in_flight() {
        let mut bench = Bench::new();
        let id = bench.open(false, Lock::NotNeeded, 5..8);
        let running = bench.take().unwrap();
        bench.lane(id, |lane| {
            let plan = lane.plan_pull(32).unwrap();
            lane.seek(2);
            lane.accept(plan, deliveries(8..9), 9);
        });
        assert_eq!(bench.finish(running), 2);
        assert!(bench.take().is_none());
    }

    #[test]
    fn a_stopped_queue_commits_nothing_that_it_dropped() {
        let mut bench = Bench::new();
        let id = bench.open(false, Lock::NotNeeded, 0..5);
        let running = bench.take().unwrap();
        bench.lane(id, Lane::stop);
        assert!(bench.take().is_none() && !bench.lane(id, |lane| lane.is_idle()));
        assert_eq!(bench.finish(running), 1);
    }
}
