//! Finding one message by its key or unique id, over all time, and checking what is found.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kerolox_remoting::protocol::query::Query;
use kerolox_remoting::{Frame, request, status};

use super::bodies::Sequence;
use super::link::Link;
use super::{Producer, TOPIC, consumer, template};

/// What to look for. Each is picked at random.
#[derive(Clone, Copy, Debug)]
pub enum Wanted {
    /// In the first hundredth of its queue.
    OldKey,
    /// In the last hundredth.
    NewKey,
    AbsentKey,
    /// Of any message.
    UniqueId,
}

pub struct Querier<'a> {
    producer: &'a Producer,
    link: Link,
}

impl<'a> Querier<'a> {
    pub fn new(producer: &'a Producer) -> Result<Self> {
        Ok(Self { producer, link: Link::connect(producer.broker)? })
    }

    /// Makes one query, and returns how long it took.
    pub fn query(&mut self, wanted: Wanted) -> Result<Duration> {
        let (sequence, is_unique_id) = (self.pick(wanted)?, matches!(wanted, Wanted::UniqueId));
        let key = name_of(sequence, wanted)?;
        let request = query_request(&key, is_unique_id);
        let start = Instant::now();
        let answer = self.link.ask(&request)?;
        let elapsed = start.elapsed();

        let Frame { code, remark, body, .. } = answer;
        if matches!(wanted, Wanted::AbsentKey) {
            ensure!(code == status::NOT_FOUND, "a query for the absent {key} got code {code}");
        } else {
            ensure!(code == status::SUCCESS, "a query for {key} got code {code}: {remark}");
            let found = consumer::intact(&body, &self.producer.bodies).map(|one| Ok(one?.1));
            let found = found.collect::<Result<Vec<_>>>()?;
            ensure!(found == [sequence], "a query for {key} found the sends {found:?}");
        }
        Ok(elapsed)
    }

    /// A key or an id, for a query that is made elsewhere.
    pub fn name(&self, wanted: Wanted) -> Result<String> {
        name_of(self.pick(wanted)?, wanted)
    }

    fn pick(&self, wanted: Wanted) -> Result<Sequence> {
        let ledger = &self.producer.ledger;
        let queue = fastrand::u32(..ledger.queues());
        let last = ledger.length(queue).saturating_sub(1);
        let offset = match wanted {
            Wanted::OldKey => fastrand::u64(..=last / 100),
            Wanted::NewKey => last - fastrand::u64(..=last / 100),
            Wanted::UniqueId => fastrand::u64(..=last),
            Wanted::AbsentKey => return Ok(fastrand::u32(ledger.issued()..)),
        };
        ledger.promised(queue, offset).context("no send was given an offset in the backlog")
    }
}

/// For the load's topic, over all time.
pub(super) fn query_request(key: &str, is_unique_id: bool) -> Frame {
    Frame::new(request::QUERY).with_header(&Query {
        topic: TOPIC.into(),
        key: key.into(),
        messages_max: 32,
        begin: 0,
        end: i64::MAX,
        is_unique_id: Some(is_unique_id),
        index: None,
    })
}

fn name_of(sequence: Sequence, wanted: Wanted) -> Result<String> {
    Ok(match wanted {
        Wanted::UniqueId => String::from_utf8(template::unique_id(sequence).into())?,
        _ => template::key(sequence),
    })
}
