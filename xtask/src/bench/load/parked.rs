//! Many parked receives of one group, to which messages are passed one at a time.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use kerolox_message::{Record, Records};
use kerolox_remoting::protocol::pop::{Pop, Popped};
use kerolox_remoting::protocol::send::Send;
use kerolox_remoting::{Frame, request, status};

use super::link::{self, Link};
use super::{Round, TOPIC, Tally, pop};
use crate::wire;

const GROUP: &str = "parked";

/// The receives are spread over so many connections, however many they are.
const CONNECTIONS: usize = 10;

/// The most that the server allows.
const PARK_MILLIS: i64 = 100_000;

const RECEIVE_OPAQUE: i32 = 0;
const ACKNOWLEDGE_OPAQUE: i32 = 1;

pub struct ParkedReceives {
    producer: Link,
    consumers: Vec<Link>,
    queues: u32,
    /// Each message's body is the number of those before it.
    passed: u64,
}

impl ParkedReceives {
    /// The load's topic must have `queues` queues, and no message.
    pub fn park(broker: SocketAddr, queues: u32, count: usize) -> Result<Self> {
        // The first receive fixes where the group starts in each queue.
        let first = wire::ask(broker, &receive(0))?;
        ensure!(first.code == status::POLLING_TIMEOUT, "the first receive got code {}", first.code);
        let mut consumers = Vec::new();
        for _ in 0..CONNECTIONS {
            let mut link = Link::connect(broker)?;
            for _ in 0..count / CONNECTIONS {
                receive(PARK_MILLIS).encode(&mut link.outbox)?;
            }
            link.flush_all()?;
            consumers.push(link);
        }
        Ok(Self { producer: Link::connect(broker)?, consumers, queues, passed: 0 })
    }

    /// Passes messages for this long, each once the last has been acknowledged.
    pub fn run(&mut self, duration: Duration) -> Result<Round> {
        let start = Instant::now();
        let mut tally = Tally::new();
        while start.elapsed() < duration {
            let sent_at = Instant::now();
            self.pass_one()?;
            tally.count(1, sent_at.elapsed());
        }
        Ok(tally.finish(start.elapsed()))
    }

    /// Sends to a random queue. Whoever receives the message acknowledges it, and parks again.
    fn pass_one(&mut self) -> Result<()> {
        let queue = fastrand::u32(..self.queues).try_into()?;
        let send = Send { producer_group: "wire", topic: TOPIC, queue, ..Send::default() };
        self.producer.call(&send.to_frame().with_body(self.passed.to_string()))?;
        let mut is_acknowledged = false;
        while !is_acknowledged {
            link::exchange(&mut self.consumers)?;
            for link in &mut self.consumers {
                for answer in link.take_answers()? {
                    match (answer.opaque, answer.code) {
                        (ACKNOWLEDGE_OPAQUE, status::SUCCESS) => is_acknowledged = true,
                        (RECEIVE_OPAQUE, status::SUCCESS) => {
                            acknowledgement(&answer, self.passed)?.encode(&mut link.outbox)?;
                            receive(PARK_MILLIS).encode(&mut link.outbox)?;
                        }
                        (RECEIVE_OPAQUE, status::POLLING_TIMEOUT) => {
                            receive(PARK_MILLIS).encode(&mut link.outbox)?;
                        }
                        (_, other) => bail!("POP got code {other}: {}", answer.remark),
                    }
                }
            }
        }
        self.passed += 1;
        Ok(())
    }
}

fn receive(park_millis: i64) -> Frame {
    let header = Pop { park_millis: Some(park_millis), ..pop::receive_header(GROUP) };
    Frame { opaque: RECEIVE_OPAQUE, ..Frame::new(request::POP) }.with_header(&header)
}

/// Checks that a receive has got message `number` and no other.
fn acknowledgement(answer: &Frame, number: u64) -> Result<Frame> {
    let records: Vec<_> = Records(&answer.body).collect::<Result<_, _>>()?;
    let [record] = records[..] else { bail!("a receive got {} messages, not 1", records.len()) };
    let Record { queue, offset, body, .. } = Record::parse(record)?;
    ensure!(body == number.to_string().as_bytes(), "a message was delivered again");
    let Popped { popped_at, invisible_millis, .. } = answer.header()?;
    let handle = format!("{offset} {popped_at} {invisible_millis} 0 0 broker-a {queue} {offset}");
    let fields = [
        ("consumerGroup", GROUP),
        ("topic", TOPIC),
        ("queueId", &queue.to_string()),
        ("offset", &offset.to_string()),
        ("extraInfo", &handle),
    ];
    Ok(Frame { opaque: ACKNOWLEDGE_OPAQUE, ..wire::request_of(request::ACK, &fields) })
}
