//! A modest client with topics of its own, which must not notice what its neighbours do.
//!
//! It is an open loop: a send's latency runs from when it was due until it is acknowledged, so a
//! stall counts against every send that it holds up.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kerolox_message::{Record, Records, Timestamp};
use kerolox_remoting::protocol::pull::{MAY_PARK, Pull, Pulled};
use kerolox_remoting::{Frame, request, status};

use super::link::{self, Link, PATIENCE};
use super::{Round, Tally};
use crate::wire;

const SENDS_TOPIC: &str = "bystander";
const TIMERS_TOPIC: &str = "bystander-timers";

const SEND_INTERVAL: Duration = Duration::from_millis(2);
const BODY_BYTES: usize = 1024;

/// One in so many sends is a timer.
const TIMER_SPACING: u32 = 5;
const TIMER_DELAY: Duration = Duration::from_millis(100);

/// What a bystander has seen.
pub struct Experience {
    pub sends: Round,
    /// Its latencies run from a timer's due time until the consumer has it.
    pub timers: Round,
}

/// Runs `neighbour`, with a bystander on a thread of its own for just as long.
pub fn beside<T>(
    broker: SocketAddr,
    neighbour: impl FnOnce() -> Result<T>,
) -> Result<(Experience, T)> {
    let bystander = Bystander::connect(broker)?;
    let has_ended = AtomicBool::new(false);
    thread::scope(|scope| {
        let watching = scope.spawn(|| bystander.run(&has_ended));
        let outcome = neighbour();
        has_ended.store(true, Ordering::Relaxed);
        let experience = watching.join().expect("the bystander panicked");
        Ok((experience.context("the bystander failed")?, outcome?))
    })
}

struct Bystander {
    producer: Link,
    consumer: Link,
    start: Instant,
    /// A send's number is its opaque.
    sent: u32,
    answered: u32,
    timers_stored: u64,
    sends: Tally,
    timers: Tally,
}

impl Bystander {
    fn connect(broker: SocketAddr) -> Result<Self> {
        wire::create_topic(broker, SENDS_TOPIC, 1)?;
        wire::create_topic(broker, TIMERS_TOPIC, 1)?;
        Ok(Self {
            producer: Link::connect(broker)?,
            consumer: Link::connect(broker)?,
            start: Instant::now(),
            sent: 0,
            answered: 0,
            timers_stored: 0,
            sends: Tally::new(),
            timers: Tally::new(),
        })
    }

    fn run(mut self, has_ended: &AtomicBool) -> Result<Experience> {
        self.pull()?;
        while !has_ended.load(Ordering::Relaxed) {
            while self.due(self.sent) <= Instant::now() {
                self.send()?;
            }
            self.exchange(self.due(self.sent).saturating_duration_since(Instant::now()))?;
        }
        let elapsed = self.start.elapsed();
        let deadline = Instant::now() + PATIENCE;
        while self.answered < self.sent || self.timers.messages < self.timers_stored {
            ensure!(Instant::now() < deadline, "a send has no answer, or a timer has not fired");
            self.exchange(TIMER_DELAY)?;
        }
        Ok(Experience { sends: self.sends.finish(elapsed), timers: self.timers.finish(elapsed) })
    }

    fn due(&self, number: u32) -> Instant {
        self.start + number * SEND_INTERVAL
    }

    fn send(&mut self) -> Result<()> {
        let request = if self.sent.is_multiple_of(TIMER_SPACING) {
            let due = Timestamp::now() + TIMER_DELAY;
            let properties = format!("TIMER_DELIVER_MS\x01{due}\x02");
            wire::send_with(TIMERS_TOPIC, due.0.to_be_bytes().into(), &properties)
        } else {
            wire::send_request(SENDS_TOPIC, vec![b'.'; BODY_BYTES])
        };
        Frame { opaque: self.sent.try_into()?, ..request }.encode(&mut self.producer.outbox)?;
        self.sent += 1;
        Ok(())
    }

    fn pull(&mut self) -> Result<()> {
        let pull = wire::pull_header(TIMERS_TOPIC, 0, self.timers.messages.try_into()?);
        let pull = Pull { flags: pull.flags | MAY_PARK, park_millis: Some(15_000), ..pull };
        Ok(Frame::new(request::PULL).with_header(&pull).encode(&mut self.consumer.outbox)?)
    }

    fn exchange(&mut self, wait: Duration) -> Result<()> {
        link::exchange_within([&mut self.producer, &mut self.consumer], wait)?;
        for answer in self.producer.take_answers()? {
            self.note_receipt(&answer)?;
        }
        for answer in self.consumer.take_answers()? {
            self.note_timers(&answer)?;
            self.pull()?;
        }
        Ok(())
    }

    fn note_receipt(&mut self, answer: &Frame) -> Result<()> {
        let number = u32::try_from(answer.opaque)?;
        self.answered += 1;
        match answer.code {
            status::SUCCESS => {
                self.sends.count(1, self.due(number).elapsed());
                self.timers_stored += u64::from(number.is_multiple_of(TIMER_SPACING));
            }
            status::BUSY | status::UNAVAILABLE => self.sends.refused += 1,
            other => bail!("a send got code {other}: {}", answer.remark),
        }
        Ok(())
    }

    fn note_timers(&mut self, answer: &Frame) -> Result<()> {
        let now = Timestamp::now();
        let is_served = matches!(answer.code, status::SUCCESS | status::NOTHING_NEW);
        ensure!(is_served, "a pull got code {}: {}", answer.code, answer.remark);
        for record in Records(&answer.body) {
            let due =
                Timestamp(u64::from_be_bytes(record.and_then(Record::parse)?.body.try_into()?));
            ensure!(now >= due, "a timer came {:?} early", due.since(now));
            self.timers.count(1, now.since(due));
        }
        let next = answer.header::<Pulled>()?.next_offset;
        ensure!(next.0 == self.timers.messages, "a pull has skipped timers, to offset {next}");
        Ok(())
    }
}
