//! Reads the queues and the offsets back from a server that has no load, and shows them to the ledger.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use kerolox_message::{Record, Timestamp};
use kerolox_remoting::protocol::offset::QueryOffset;
use kerolox_remoting::{Frame, Refusal, request, status};

use super::ledger::{Ledger, Stored};
use super::parcel::{GROUP, Queue, number_of};
use crate::wait;
use crate::wire::{self, Line};

/// For a held message that is due.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// What has come since the last audit.
    New,
    /// All that is retained.
    All,
    /// The same, and it waits for every timer.
    Last,
}

pub fn audit(broker: SocketAddr, ledger: &mut Ledger, depth: Depth) -> Result<()> {
    let mut line = Line::open(broker)?;
    let due = if depth == Depth::Last { Timestamp(u64::MAX) } else { Timestamp::now() };
    for queue in Queue::MIXED {
        ledger.see_commit(queue, committed(&mut line, queue)?)?;
    }
    read(broker, &mut line, ledger, depth)?;
    ledger.see_no_more()?;
    // Only the inner error is a broken promise at once.
    wait::within(
        PATIENCE,
        "the timers, retries and commits that are due are in their queues",
        || {
            if !ledger.overdue(due).is_empty()
                && let Err(cause) = read(broker, &mut line, ledger, Depth::New)
            {
                return Ok(Err(cause));
            }
            let overdue = ledger.overdue(due);
            ensure!(overdue.is_empty(), "{} are missing, such as {:?}", overdue.len(), overdue[0]);
            Ok(Ok(()))
        },
    )?
}

/// 0 if there is none.
pub fn committed(line: &mut Line, Queue(topic, queue): Queue) -> Result<u64> {
    let (group, topic, zero_if_not_found) = (GROUP.into(), topic.into(), Some(false));
    let header = QueryOffset { group, topic, queue, zero_if_not_found };
    match line.ask(&Frame::new(request::QUERY_OFFSET).with_header(&header))? {
        answer if answer.code == status::NOT_FOUND => Ok(0),
        answer => wire::offset_in(&answer.into_result()?),
    }
}

fn read(broker: SocketAddr, line: &mut Line, ledger: &mut Ledger, depth: Depth) -> Result<()> {
    let has_moved = |cause: &anyhow::Error| {
        cause.downcast_ref::<Refusal>().is_some_and(|it| it.code == status::OFFSET_MOVED)
    };
    for queue in Queue::all() {
        // Retention may overtake a read, but it stops with no load.
        let mut tries = (0..10).map(|_| read_queue(broker, line, ledger, queue, depth));
        let outcome = tries.find(|outcome| !outcome.as_ref().is_err_and(has_moved));
        outcome.unwrap_or_else(|| {
            Err(anyhow::anyhow!("{queue:?} cannot be read within its bounds"))
        })?;
    }
    Ok(())
}

fn read_queue(
    broker: SocketAddr,
    line: &mut Line,
    ledger: &mut Ledger,
    queue @ Queue(topic, number): Queue,
    depth: Depth,
) -> Result<()> {
    let mut bound = |code| {
        wire::offset_in(&line.ask(&wire::bound_request(code, topic, number))?.into_result()?)
    };
    let (min, max) = (bound(request::MIN_OFFSET)?, bound(request::MAX_OFFSET)?);
    ledger.see_bounds(queue, min..max)?;
    let (from, mut broken) = (if depth == Depth::New { ledger.end(queue) } else { min }, None);
    if from == max {
        return Ok(());
    }
    let mut see = |record: &Record| {
        let Record { offset, position, stored_at, .. } = *record;
        ledger.see(
            queue,
            offset.0,
            Stored { number: number_of(record, queue)?, position, stored_at },
        )
    };
    let read = wire::read_queue(broker, topic, number, from, |record| {
        broken = broken.take().or_else(|| see(record).err());
    });
    broken.map_or(read, Err)
}
