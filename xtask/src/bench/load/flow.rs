//! An open loop: sends at a fixed rate, which consumers wait for.
//!
//! A latency runs from when a send was due, whenever it left, until a consumer has it. So a stall
//! counts against every message that it holds up.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::link::{self, PATIENCE};
use super::puller::Puller;
use super::{Producer, Round, Tally, consumer};

/// How long the generator sleeps while no send can leave.
const REST: Duration = Duration::from_millis(10);

pub struct Flow<'a> {
    producer: &'a mut Producer,
    /// One for each group.
    pullers: Vec<Puller>,
    per_second: f64,
}

impl<'a> Flow<'a> {
    pub fn new(producer: &'a mut Producer, groups: usize, per_second: f64) -> Result<Self> {
        producer.refill(0)?;
        let pullers = (1..=groups).map(|group| Puller::follow(producer, group));
        Ok(Self { pullers: pullers.collect::<Result<_>>()?, producer, per_second })
    }

    /// Sends for `duration`, and waits until every group has all. Counts each delivery.
    pub fn run(&mut self, duration: Duration) -> Result<Round> {
        let Self { producer, pullers, per_second } = self;
        let (start, first) = (Instant::now(), producer.ledger.issued());
        let due = |number: u64| start + Duration::from_secs_f64(number as f64 / *per_second);
        let total = (duration.as_secs_f64() * *per_second) as u64;
        let (mut sent, mut answers, mut deliveries) = (0, Tally::new(), Tally::new());

        let groups = pullers.len() as u64;
        while sent < total
            || producer.in_flight() > 0
            || deliveries.messages < answers.messages * groups
        {
            let elapsed = start.elapsed();
            ensure!(elapsed < 2 * duration + PATIENCE, "the server does not keep up with the flow");
            let owed = total.min((elapsed.as_secs_f64() * *per_second) as u64 + 1);
            if owed > sent {
                producer.refill(owed - sent)?;
                producer.take_turns();
                sent = u64::from(producer.ledger.issued() - first);
            }
            let is_held_up = sent < owed || sent == total;
            let wait = due(sent).saturating_duration_since(Instant::now());
            let links = pullers.iter_mut().map(|puller| &mut puller.link);
            link::exchange_within(
                links.chain(&mut producer.links),
                if is_held_up { REST } else { wait },
            )?;

            let now = Instant::now();
            producer.read_answers(&mut answers)?;
            for puller in pullers.iter_mut() {
                puller.read_answers(|pulled| {
                    for message in consumer::intact(pulled.records, &producer.bodies) {
                        let (_, sequence) = message?;
                        ensure!(sequence >= first, "send {sequence} was delivered again");
                        deliveries.count(1, now - due((sequence - first).into()));
                    }
                    Ok(true)
                })?;
            }
        }
        ensure!(deliveries.messages == answers.messages * groups, "a message was delivered twice");
        Ok(Round { refused: answers.refused, ..deliveries.finish(start.elapsed()) })
    }
}
