//! Committing transactions. A commit gets no answer, so the queues are watched for its effect.

use std::time::Instant;

use anyhow::Result;

use super::link::Link;
use super::{Limit, Producer, Round, Tally, topic};

/// Each time this many more have been committed, the load waits for the ones before them. Without
/// a bound, commits would pile up in a broker until it dropped them.
const STRIDE: u64 = 4096;

/// Runs transactions up to the limit. The round ends when the last is in its queue.
pub fn commit(producer: &mut Producer, limit: Limit) -> Result<Round> {
    let mut watcher = Link::connect(producer.broker)?;
    let (start, mut tally) = (Instant::now(), Tally::new());
    // Sends take the queues in turn, so one queue stands for all.
    let (mut checked_at, mut committed) = (0, 0);
    while tally.messages < limit.messages && start.elapsed() < limit.duration {
        producer.refill(limit.messages - tally.messages - producer.in_flight())?;
        if tally.messages >= checked_at + STRIDE {
            topic::wait_for(&mut watcher, 0, committed)?;
            (checked_at, committed) = (tally.messages, producer.ledger.length(0));
        }
        producer.take_answers(&mut tally)?;
    }
    producer.drain(&mut tally)?;
    topic::wait_until_readable(producer)?;
    Ok(tally.finish(start.elapsed()))
}
