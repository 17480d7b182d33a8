//! The requests of the load: what each promises, and its frame. No I/O here.

use std::ops::Range;
use std::time::Duration;

use kerolox_message::batch::Entry;
use kerolox_message::{Position, Properties, QueueOffset, Timestamp, property, sys_flag};
use kerolox_remoting::protocol::offset::CommitOffset;
use kerolox_remoting::protocol::pop::{AboutLease, Handle, Pop};
use kerolox_remoting::protocol::send::{Send, SendBack};
use kerolox_remoting::protocol::transaction::EndTransaction;
use kerolox_remoting::{Frame, request};

use super::ledger::Ledger;
use super::parcel::{self, GROUP, Queue};

/// About what the log takes for a message beside its body.
const OVERHEAD_BYTES: usize = 300;

pub const INVISIBLE: Duration = Duration::from_millis(400);
const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub enum Errand {
    /// A batch, if there are several.
    Send(Queue, Range<u64>),
    Timer(Queue, u64, Timestamp),
    Half(Queue, u64),
    Decide {
        queue: Queue,
        number: u64,
        position: Position,
        commits: bool,
        is_repeat: bool,
    },
    /// To the retries, or to the dead letters.
    SendBack(Queue, u64, Position),
    Commit(Queue, u64),
    Receive,
    Acknowledge {
        number: u64,
        offset: QueueOffset,
        popped_at: Timestamp,
        is_repeat: bool,
    },
}

impl Errand {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Send(_, batch) if batch.end - batch.start > 1 => "batches",
            Self::Send(..) => "plain messages",
            Self::Timer(..) => "timers",
            Self::Half(..) => "half messages",
            Self::Decide { .. } => "decisions",
            Self::SendBack(..) => "send-backs",
            Self::Commit(..) => "offsets",
            Self::Receive => "receives",
            Self::Acknowledge { .. } => "acknowledgements",
        }
    }

    pub fn announce(&self, ledger: &mut Ledger) {
        let now = Timestamp::now();
        let (queue, number, due) = match *self {
            Self::Send(queue, ref batch) => return ledger.allow(queue, batch.clone(), None),
            Self::Acknowledge { number, .. } => return ledger.begin_acknowledgement(number),
            Self::Timer(queue, number, due) => (queue, number, Some(due)),
            Self::SendBack(Queue::RETRIES, number, _) => {
                (Queue::RETRIES, number, Some(now + RETRY_DELAY))
            }
            Self::SendBack(queue, number, _) => (queue, number, None),
            // It counts as held, since a repeat may still store it.
            Self::Decide { queue, number, commits: true, is_repeat: false, .. } => {
                (queue, number, Some(now))
            }
            Self::Decide { .. } | Self::Half(..) | Self::Commit(..) | Self::Receive => return,
        };
        ledger.allow(queue, number..number + 1, due);
    }

    /// With the copies that follow from it.
    pub fn log_bytes(&self, request: &Frame) -> usize {
        match self {
            Self::Send(_, batch) => request.body.len() + OVERHEAD_BYTES * batch.clone().count(),
            Self::Timer(..) | Self::Half(..) => 2 * (request.body.len() + OVERHEAD_BYTES),
            Self::SendBack(_, number, _) => 2 * (parcel::body(*number).len() + OVERHEAD_BYTES),
            _ => OVERHEAD_BYTES / 4,
        }
    }

    pub fn request(&self) -> Frame {
        let (group, Queue(leased, _)) = (GROUP.to_owned(), Queue::LEASED);
        match *self {
            Self::Send(queue, ref batch) if batch.end - batch.start > 1 => {
                send_batch(queue, batch.clone())
            }
            Self::Send(queue, ref one) => send(queue, one.start, &[]),
            Self::Timer(queue, number, due) => {
                send(queue, number, &[(property::TIMER_DELIVER_AT, &due.to_string())])
            }
            Self::Half(queue, number) => {
                let marks =
                    [(property::TRANSACTION_PREPARED, "true"), (property::PRODUCER_GROUP, GROUP)];
                send(queue, number, &marks)
            }
            Self::Decide { number, position, commits, .. } => {
                let (commit, rollback) =
                    (sys_flag::TRANSACTION_COMMIT, sys_flag::TRANSACTION_ROLLBACK);
                Frame::new(request::END_TRANSACTION).with_header(&EndTransaction {
                    group,
                    position,
                    decision: if commits { commit } else { rollback },
                    unique_id: Some(number.to_string()),
                    ..Default::default()
                })
            }
            Self::SendBack(to, _, position) => {
                let delay_level = Some(if to == Queue::RETRIES { 1 } else { -1 });
                let header = SendBack { group, position, delay_level, ..Default::default() };
                Frame::new(request::SEND_BACK).with_header(&header)
            }
            Self::Commit(Queue(topic, queue), offset) => {
                let header =
                    CommitOffset { group, topic: topic.into(), queue, offset: offset as i64 };
                Frame::new(request::COMMIT_OFFSET).with_header(&header)
            }
            Self::Receive => Frame::new(request::POP).with_header(&Pop {
                group,
                topic: leased.into(),
                messages_max: 32,
                invisible_millis: INVISIBLE.as_millis() as i64,
                start: Some(0),
                ..Default::default()
            }),
            Self::Acknowledge { offset, popped_at, .. } => {
                let handle = Handle {
                    popped_at,
                    offset,
                    broker_name: "broker-a".into(),
                    ..Handle::default()
                };
                let header = AboutLease {
                    group,
                    topic: leased.into(),
                    offset,
                    handle,
                    ..Default::default()
                };
                Frame::new(request::ACK).with_header(&header)
            }
        }
    }
}

fn header(Queue(topic, queue): Queue) -> Send<'static> {
    Send { producer_group: GROUP, topic, queue: queue as i32, ..Send::default() }
}

fn send(queue: Queue, number: u64, more: &[(&str, &str)]) -> Frame {
    let mut properties = parcel::properties(number);
    more.iter().for_each(|(key, value)| property::push(&mut properties, key, value));
    let header = Send { properties: Properties(&properties), ..header(queue) };
    header.to_frame().with_body(parcel::body(number))
}

fn send_batch(queue: Queue, numbers: Range<u64>) -> Frame {
    let mut batch = Vec::new();
    for number in numbers {
        let (body, properties) = (parcel::body(number), parcel::properties(number));
        Entry { flag: 0, body: &body, properties: Properties(&properties) }.write(&mut batch);
    }
    Send { is_batch: true, ..header(queue) }.to_frame().with_body(batch)
}
