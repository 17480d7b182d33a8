//! Timers: a burst that is due at one instant, and a steady flow. None may come early.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kerolox_message::Timestamp;

use super::link::PATIENCE;
use super::puller::Puller;
use super::{Limit, Producer, Round, Tally, consumer, topic};

/// From the end of a burst's sending time until it is due, at least. The Java broker files a timer
/// after it has answered, and that is not to count as firing.
const SETTLING: Duration = Duration::from_secs(2);

/// This long before a burst is due, the queues must not have grown.
const LAST_LOOK: Duration = Duration::from_millis(20);

const STEADY_PER_SECOND: f64 = 1000.0;
const STEADY_TICK: Duration = Duration::from_millis(1);

/// Both halves of a burst.
pub struct Burst {
    pub scheduled: Round,
    /// From the due time until the last one is in its queue.
    pub fired: Round,
}

/// Has each timer that `producer` sends from now on be due between these delays from now.
pub fn set_delays(producer: &mut Producer, least: Duration, most: Duration) {
    let at = |delay: Duration| Timestamp::now().0 + delay.as_millis() as u64;
    producer.due = at(least)..=at(most);
}

/// Schedules timers up to the limit, all for one instant, and waits for them.
pub fn burst(producer: &mut Producer, limit: Limit) -> Result<Burst> {
    // A whole second, so that a broker that counts in seconds loses nothing by it.
    let lead = (limit.duration + SETTLING).as_millis() as u64;
    let due = Timestamp((Timestamp::now().0 + lead).next_multiple_of(1000));
    producer.due = due.0..=due.0;
    let before = producer.ledger.total();
    let scheduled = producer.send(limit)?;

    thread::sleep(due.since(Timestamp::now()).saturating_sub(LAST_LOOK));
    let stored = topic::count_stored(producer.broker, producer.shape)?;
    ensure!(stored <= before || Timestamp::now() >= due, "{} timers fired early", stored - before);
    thread::sleep(due.since(Timestamp::now()));
    topic::wait_until_readable(producer)?;
    Ok(Burst { scheduled, fired: Round { elapsed: Timestamp::now().since(due), ..scheduled } })
}

/// Schedules timers at a steady rate for `duration`, each 1 to 3 s ahead, while a consumer waits
/// on every queue. Returns how late each reached it, least first.
pub fn steady(producer: &mut Producer, duration: Duration) -> Result<Vec<Duration>> {
    let mut puller = Puller::follow(producer, 0)?;
    let (start, mut tally, mut lateness) = (Instant::now(), Tally::new(), Vec::new());
    let timers_by = |time: Duration| (time.min(duration).as_secs_f64() * STEADY_PER_SECOND) as u64;
    while (lateness.len() as u64) < timers_by(duration) {
        ensure!(start.elapsed() < duration + PATIENCE, "only {} timers fired", lateness.len());
        set_delays(producer, Duration::from_secs(1), Duration::from_secs(3));
        producer.refill(timers_by(start.elapsed()) - tally.messages - producer.in_flight())?;
        producer.take_ready_answers(&mut tally)?;
        puller.take_answers(Some(STEADY_TICK), |pulled| {
            let now = Timestamp::now();
            for message in consumer::intact(pulled.records, &producer.bodies) {
                let due =
                    *producer.due_times.get(message?.1 as usize).context("a timer is nobody's")?;
                ensure!(now >= due, "a timer came {:?} early", due.since(now));
                lateness.push(now.since(due));
            }
            Ok(true)
        })?;
    }
    producer.drain(&mut tally)?;
    lateness.sort();
    Ok(lateness)
}
