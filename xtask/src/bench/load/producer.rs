//! Sending: every connection keeps its window full, and refills it with one `write`.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use kerolox_message::Timestamp;
use kerolox_remoting::status;

use super::bodies::{Bodies, Sequence};
use super::ledger::Ledger;
use super::link::{self, Link};
use super::template::{self, Template};
use super::{Key, Limit, Round, Shape, Tally};

/// The only sender to a topic that started empty.
pub struct Producer {
    pub(super) broker: SocketAddr,
    pub(super) bodies: Bodies,
    pub(super) ledger: Ledger,
    shape: Shape,
    /// One for each queue.
    templates: Vec<Template>,
    links: Vec<Link>,
    /// For each link, its sends in flight, oldest first.
    windows: Vec<VecDeque<(Sequence, Instant)>>,
    /// The code, opaque, queue and offset of an answer.
    keys: [Key; 4],
}

impl Producer {
    /// It connects when it first sends.
    pub fn new(broker: SocketAddr, shape: Shape) -> Self {
        let template = |queue| Template::new(queue, shape.body_bytes);
        Self {
            broker,
            bodies: Bodies::new(shape.body_bytes),
            ledger: Ledger::new(shape.queues),
            shape,
            templates: (0..shape.queues).map(template).collect(),
            links: Vec::new(),
            windows: vec![VecDeque::new(); shape.connections],
            keys: ["code", "opaque", "queueId", "queueOffset"].map(Key::new),
        }
    }

    /// Sends up to the limit, and waits for every answer.
    pub fn send(&mut self, limit: Limit) -> Result<Round> {
        let (start, mut tally) = (Instant::now(), Tally::new());
        self.keep_windows_full(limit, &mut tally)?;
        while self.in_flight() > 0 {
            self.take_answers(&mut tally)?;
        }
        Ok(tally.finish(start.elapsed()))
    }

    /// Sends up to the limit, calls `crash` with the windows full, and hangs up.
    pub fn send_into_crash(&mut self, limit: Limit, crash: impl FnOnce()) -> Result<()> {
        self.keep_windows_full(limit, &mut Tally::new())?;
        self.refill(u64::MAX)?;
        crash();
        self.links.clear();
        for (sequence, _) in self.windows.iter_mut().flat_map(|window| window.drain(..)) {
            self.ledger.give_up(sequence);
        }
        Ok(())
    }

    fn in_flight(&self) -> u64 {
        self.windows.iter().map(|window| window.len() as u64).sum()
    }

    /// A refused send does not count towards the limit: another takes its place.
    fn keep_windows_full(&mut self, limit: Limit, tally: &mut Tally) -> Result<()> {
        let deadline = Instant::now() + limit.duration;
        while self.links.len() < self.shape.connections {
            self.links.push(Link::connect(self.broker)?);
        }
        while tally.messages < limit.messages && Instant::now() < deadline {
            self.refill(limit.messages - tally.messages - self.in_flight())?;
            self.take_answers(tally)?;
        }
        Ok(())
    }

    fn refill(&mut self, mut sends_max: u64) -> Result<()> {
        let (now, born_at) = (Instant::now(), Timestamp::now());
        for (link, window) in self.links.iter_mut().zip(&mut self.windows) {
            while window.len() < self.shape.in_flight && sends_max > 0 {
                let sequence = self.ledger.issue();
                let template = &self.templates[self.ledger.queue_of(sequence) as usize];
                template.push(sequence, born_at, &mut link.outbox);
                self.bodies.push(sequence, &mut link.outbox);
                window.push_back((sequence, now));
                sends_max -= 1;
            }
            link.flush()?;
        }
        Ok(())
    }

    fn take_answers(&mut self, tally: &mut Tally) -> Result<()> {
        link::exchange(&mut self.links)?;
        let now = Instant::now();
        let [code, opaque, queue, offset] = &self.keys;
        for (link, window) in self.links.iter_mut().zip(&mut self.windows) {
            for answer in link.inbox.take() {
                let header = answer.header;
                let opaque = opaque.number(header)?;
                let place = window.iter().position(|&(sent, _)| template::opaque(sent) == opaque);
                let (sequence, sent_at) = place
                    .and_then(|place| window.remove(place))
                    .with_context(|| format!("answer {opaque} is to no send in flight"))?;
                match i32::try_from(code.number(header)?)? {
                    status::SUCCESS => {
                        let (queue, offset) = (queue.number(header)?, offset.number(header)?);
                        self.ledger.acknowledge(sequence, queue, offset)?;
                        tally.count(1, now - sent_at);
                    }
                    status::BUSY | status::UNAVAILABLE => tally.refused += 1,
                    other => bail!("a send got code {other}: {}", answer.decode()?.remark),
                }
            }
        }
        Ok(())
    }
}
