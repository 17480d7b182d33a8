//! Reading a backlog as a stock push consumer does: on one connection, after a heartbeat, with
//! one pull of 32 in flight for each queue. Every message is checked.

use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kerolox_message::{Record, Records, body_crc};
use kerolox_remoting::protocol::group::{Consumer, Heartbeat, StartFrom, Subscription};
use kerolox_remoting::protocol::pull::{self, Pull};
use kerolox_remoting::{Frame, request, status};

use super::bodies::Bodies;
use super::ledger::Audit;
use super::link::{self, Link};
use super::{Key, Producer, Round, TOPIC, Tally};

const GROUP: &str = "bench_consumer";
const SUBSCRIPTION_VERSION: i64 = 1;

/// The bit of a header's `flag` that tells an answer from the broker's own requests.
const RESPONSE: u64 = 1;

/// Reads all that `producer` has sent, and again from the start until `at_least` has passed.
pub fn read_back(producer: &Producer, at_least: Duration) -> Result<Round> {
    let mut link = Link::connect(producer.broker)?;
    link.call(&heartbeat()).context("joining the group")?;
    let (start, mut tally) = (Instant::now(), Tally::new());
    loop {
        read_once(&mut link, producer, &mut tally)?;
        if start.elapsed() >= at_least {
            return Ok(tally.finish(start.elapsed()));
        }
    }
}

fn read_once(link: &mut Link, producer: &Producer, tally: &mut Tally) -> Result<()> {
    let [flag, code, opaque, next_offset, max_offset] =
        ["flag", "code", "opaque", "nextBeginOffset", "maxOffset"].map(Key::new);
    let mut audit = producer.ledger.audit();
    // For each queue, when its pull in flight was sent.
    let mut pulls = vec![None; producer.ledger.queues() as usize];
    for queue in (0..producer.ledger.queues()).filter(|&queue| audit.expects_more(queue)) {
        pull(queue, 0).encode(&mut link.outbox)?;
        pulls[queue as usize] = Some(Instant::now());
    }

    while pulls.iter().any(Option::is_some) {
        link::exchange(slice::from_mut(link))?;
        let now = Instant::now();
        for answer in link.inbox.take() {
            let header = answer.header;
            if flag.number(header)? & RESPONSE == 0 {
                continue;
            }
            let queue = u32::try_from(opaque.number(header)?)?;
            let sent_at = pulls.get_mut(queue as usize).and_then(Option::take);
            let sent_at = sent_at.context("an answer is to no pull in flight")?;
            let from = audit.next_offset(queue);
            if i32::try_from(code.number(header)?)? != status::SUCCESS || answer.body.is_empty() {
                let Frame { code, remark, .. } = answer.decode()?;
                bail!("queue {queue} does not serve its message {from}: {remark} (code {code})");
            }
            check_records(answer.body, queue, &producer.bodies, &mut audit)?;
            let next = audit.next_offset(queue);
            ensure!(next_offset.number(header)? == next, "queue {queue} does not go on at {next}");
            tally.count(next - from, now - sent_at);

            // Reading on to the broker's own end finds what should not be there.
            if audit.expects_more(queue) || next < max_offset.number(header)? {
                pull(queue, next).encode(&mut link.outbox)?;
                pulls[queue as usize] = Some(now);
            }
        }
    }
    Ok(())
}

fn check_records(records: &[u8], queue: u32, bodies: &Bodies, audit: &mut Audit) -> Result<()> {
    for record in Records(records) {
        let record = record.and_then(Record::parse).context("a pulled record is malformed")?;
        let offset = record.offset.0;
        let is_intact = (record.topic, record.queue) == (TOPIC, queue)
            && record.body_crc == body_crc(record.body);
        let sequence = bodies.identify(record.body).filter(|_| is_intact).with_context(|| {
            format!("message {offset} of queue {queue} has the wrong body, CRC, topic or queue")
        })?;
        audit.see(queue, offset, sequence)?;
    }
    Ok(())
}

fn heartbeat() -> Frame {
    let subscription = Subscription {
        topic: TOPIC.into(),
        expression: "*".into(),
        expression_type: "TAG".into(),
        version: SUBSCRIPTION_VERSION,
        ..Subscription::default()
    };
    let consumer = Consumer {
        group: GROUP.into(),
        consume_from_where: StartFrom::First,
        subscriptions: vec![subscription],
        ..Consumer::default()
    };
    Frame::new(request::HEARTBEAT).with_json(&Heartbeat {
        client_id: "127.0.0.1@bench".into(),
        producers: Vec::new(),
        consumers: vec![consumer],
    })
}

/// A pull that commits all before `offset`. Its opaque is its queue.
fn pull(queue: u32, offset: u64) -> Frame {
    let header = Pull {
        group: GROUP.into(),
        topic: TOPIC.into(),
        queue,
        offset: offset as i64,
        messages_max: 32,
        bytes_max: Some(256 << 10),
        flags: if offset > 0 { pull::MAY_PARK | pull::COMMITS } else { pull::MAY_PARK },
        commit_offset: Some(offset as i64),
        park_millis: Some(15_000),
        expression: None,
        expression_type: Some("TAG".into()),
        subscription_version: Some(SUBSCRIPTION_VERSION),
    };
    Frame { opaque: queue as i32, ..Frame::new(request::PULL) }.with_header(&header)
}
