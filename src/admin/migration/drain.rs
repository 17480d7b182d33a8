//! What would be missed if a broker were switched off.
//!
//! One look is many requests, and between two of them a timer may become a queued message. Nor does
//! a Java broker refuse a producer whose route is out of date. So a broker has drained only once two
//! looks, some time apart, find nothing, and it has stored no message in between.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result};
use kerolox_import::{HALF_TOPIC, REVIVE_PREFIX, SCHEDULE_TOPIC};
use kerolox_message::{Permission, name};
use kerolox_remoting::protocol::MessageQueue;
use kerolox_remoting::protocol::admin::{QueueProgress, TopicConfig, TopicStats};
use kerolox_remoting::protocol::offset::{AboutQueue, Offset, QueryOffset};
use kerolox_remoting::{Frame, request, status};

use super::{Broker, Make, is_applications};
use crate::admin::cluster::{Cluster, PerBroker, about_topic, code_of, each};
use crate::admin::queues::{self, length};

/// With these settings a Java broker keeps pending messages where no request counts them.
const UNCOUNTED: [&str; 3] =
    ["timerRocksDBEnable", "transRocksDBEnable", "popConsumerKVServiceEnable"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Topics that producers are still sent to.
    Open,
    /// Topics that would be left with no broker to write to.
    Homeless,
    Lag,
    /// On a Java broker, also the leases of POP.
    Timers,
    Transactions,
    Uncounted,
    /// These two never go away by waiting, so they are only listed.
    DeadLetters,
    Unread,
}

impl Kind {
    pub fn holds_up(self) -> bool {
        self < Self::DeadLetters
    }
}

/// How many things there are of one kind, and of what.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remainder {
    pub count: u64,
    pub names: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Look {
    pub remainders: BTreeMap<Kind, Remainder>,
    /// When the broker started, and how many messages it had stored since, before and after.
    stored: [[Option<u64>; 2]; 2],
}

type Topics = BTreeMap<String, PerBroker<TopicConfig>>;

impl Look {
    pub fn is_clear(&self) -> bool {
        !self.remainders.keys().any(|kind| kind.holds_up())
    }

    /// Whether it shows, with an `earlier` one, that the broker has drained.
    pub fn confirms(&self, earlier: &Self) -> bool {
        earlier.is_clear() && self.is_clear() && earlier.stored[0] == self.stored[1]
    }

    fn add(&mut self, kind: Kind, count: u64, name: Option<&str>) {
        if count > 0 {
            let remainder = self.remainders.entry(kind).or_default();
            remainder.count = remainder.count.saturating_add(count);
            remainder.names.extend(name.map(String::from));
        }
    }
}

/// `leaving` are all that are to be switched off.
pub async fn look(cluster: &Cluster, leaving: &[String]) -> Result<PerBroker<Look>> {
    let mut looks = PerBroker::new();
    for name in leaving {
        let broker = Broker::find(cluster, name).await?;
        let mut look = Look { remainders: BTreeMap::new(), stored: [stored(&broker)?; 2] };
        let topics = cluster.topics().await;
        add_topics(&mut look, &broker, &topics, leaving).await?;
        match broker.make {
            Make::Kerolox => {
                look.add(Kind::Timers, figure(&broker, "keroloxTimers")?, None);
                look.add(Kind::Transactions, figure(&broker, "keroloxTransactions")?, None);
            }
            Make::Java4 | Make::Java5 => add_javas(&mut look, &broker, &topics).await?,
        }
        add_queued(&mut look, &broker, &topics).await?;
        cluster.check_complete()?;
        look.stored[1] = stored(&Broker::find(cluster, name).await?)?;
        looks.insert(name.clone(), look);
    }
    Ok(looks)
}

fn stored(broker: &Broker<'_>) -> Result<[Option<u64>; 2]> {
    Ok([broker.vitals.get("bootTimestamp"), Some(figure(broker, "putMessageTimesTotal")?)])
}

/// A recall that finds no timer takes a Java broker's count below zero, until it is due.
fn figure(broker: &Broker<'_>, key: &str) -> Result<u64> {
    let found = broker.vitals.get::<i64>(key).map(i64::unsigned_abs);
    found.with_context(|| format!("{} does not tell its {key}; upgrade it", broker.name))
}

async fn add_topics(
    look: &mut Look,
    broker: &Broker<'_>,
    topics: &Topics,
    leaving: &[String],
) -> Result<()> {
    let (cluster, mut open) = (broker.cluster, Vec::new());
    let is_open = |broker: &Broker<'_>| {
        broker.vitals.permission().is_none_or(|it| it.allows(Permission::WRITE))
    };
    for other in cluster.brokers.keys().filter(|other| !leaving.contains(other)) {
        open.extend(is_open(&Broker::find(cluster, other).await?).then_some(other));
    }
    let is_writable = |it: &TopicConfig| it.permission.allows(Permission::WRITE);
    for (topic, configs) in topics.iter().filter(|(topic, _)| is_applications(cluster, topic)) {
        let Some(own) = configs.get(broker.name) else { continue };
        // One that is read-only everywhere only has to exist.
        let is_home = |other: &&String| {
            configs.get(*other).is_some_and(|it| is_writable(it) || !is_writable(own))
        };
        look.add(Kind::Open, (is_open(broker) && is_writable(own)).into(), Some(topic));
        look.add(Kind::Homeless, (!open.iter().any(is_home)).into(), Some(topic));
    }
    Ok(())
}

async fn add_queued(look: &mut Look, broker: &Broker<'_>, topics: &Topics) -> Result<()> {
    let cluster = broker.cluster;
    let is_dead =
        |it: &str| it.starts_with(name::DEAD_LETTER_PREFIX) || it == name::UNDECIDED_TOPIC;
    let matters = |(topic, configs): &(&String, &PerBroker<TopicConfig>)| {
        let is_retries = topic.starts_with(name::RETRY_PREFIX);
        configs.contains_key(broker.name)
            && (is_applications(cluster, topic) || is_retries || is_dead(topic))
    };
    let mut retained = BTreeMap::new();
    let names = topics.iter().filter(matters).map(|(topic, _)| topic);
    for queues in each(names, async |topic| offsets(broker, topic).await).await {
        retained.append(&mut queues?);
    }

    let mut groups = cluster.groups().await;
    groups.retain(|group, on| on.contains_key(broker.name) && is_applications(cluster, group));
    let mut read = BTreeSet::new();
    let answers = each(groups.keys(), async |group| broker.progress(group).await).await;
    for (group, progress) in groups.keys().zip(answers) {
        for (queue, progress) in progress?.queues {
            let first = retained.get(&queue).map_or(0, |offsets| offsets.start);
            look.add(Kind::Lag, lag(&progress, first), Some(&format!("{}@{group}", queue.topic)));
            read.insert(queue);
        }
    }
    for (queue, offsets) in retained.iter().filter(|(queue, _)| !read.contains(*queue)) {
        let kind = match queue.topic.strip_prefix(name::RETRY_PREFIX) {
            // Its group may have been down since before the first retry came.
            Some(group) if groups.contains_key(group) => Kind::Lag,
            _ if is_dead(&queue.topic) => Kind::DeadLetters,
            _ => Kind::Unread,
        };
        look.add(kind, length(offsets), Some(&queue.topic));
    }
    Ok(())
}

/// What has expired waits no more, unless Kerolox keeps it for a lease.
fn lag(progress: &QueueProgress, first: u64) -> u64 {
    let waiting = progress.consumer_offset.0.max(first)..progress.broker_offset.0;
    length(&waiting).max(progress.deliveries.is_some().into())
}

/// The Java broker keeps pending messages in topics of its own, and reads each with an offset.
async fn add_javas(look: &mut Look, broker: &Broker<'_>, topics: &Topics) -> Result<()> {
    let levels: usize = broker.vitals.words("messageDelayLevel").count();
    for level in 1..=levels as u32 {
        let figure = broker.vitals.get::<String>(&format!("scheduleMessageOffset_{level}"));
        let next = figure.and_then(|pair| pair.split(',').next()?.parse().ok());
        let waiting = after(broker, SCHEDULE_TOPIC, level - 1, next.unwrap_or(0)).await?;
        look.add(Kind::Timers, length(&waiting), None);
    }

    let checked = committed(broker, "CID_RMQ_SYS_TRANS", HALF_TOPIC, 0).await?;
    let halves = after(broker, HALF_TOPIC, 0, checked.unwrap_or(0)).await?;
    look.add(Kind::Transactions, length(&halves), None);
    if broker.make == Make::Java4 {
        return Ok(());
    }

    for key in ["timerOffsetBehind", "timerCongestNum"] {
        look.add(Kind::Timers, figure(broker, key)?, None);
    }
    for setting in UNCOUNTED {
        look.add(Kind::Uncounted, broker.is_on(setting).into(), Some(setting));
    }
    // A lease that has ended waits there until it is paired with its acknowledgements, which stay
    // after it for good. They are many while POP is in use, and then there are timers anyway.
    let revive_topic = [REVIVE_PREFIX, &broker.cluster.brokers[broker.name].cluster].concat();
    let exists = topics.get(&revive_topic).is_some_and(|on| on.contains_key(broker.name));
    if exists && !look.remainders.contains_key(&Kind::Timers) {
        for (queue, offsets) in offsets(broker, &revive_topic).await? {
            let group = "CID_RMQ_SYS_REVIVE_GROUP";
            let last = committed(broker, group, &revive_topic, queue.queue_id).await?;
            let unpaired = last.map_or(0, |last| last + 1).max(offsets.start)..offsets.end;
            let is_lease = |it: kerolox_client::Delivery| u64::from(it.tag() == Some("ck"));
            let leases = queues::read(broker.cluster, &queue, unpaired, is_lease).await?;
            look.add(Kind::Timers, leases.iter().sum(), None);
        }
    }
    Ok(())
}

async fn offsets(broker: &Broker<'_>, topic: &str) -> Result<BTreeMap<MessageQueue, Range<u64>>> {
    let stats: TopicStats = broker.ask(about_topic(request::TOPIC_STATS, topic)).await?.json()?;
    Ok(stats.queues.into_iter().map(|(queue, stats)| (queue, stats.offsets())).collect())
}

/// The retained offsets from `first` on, of a queue whose topic need not be listed.
async fn after(broker: &Broker<'_>, topic: &str, queue: u32, first: u64) -> Result<Range<u64>> {
    let bound = async |code| {
        let request = Frame::new(code).with_header(&AboutQueue { topic: topic.into(), queue });
        anyhow::Ok(broker.ask(request).await?.header::<Offset>()?.offset.max(0) as u64)
    };
    Ok(bound(request::MIN_OFFSET).await?.max(first)..bound(request::MAX_OFFSET).await?)
}

async fn committed(
    broker: &Broker<'_>,
    group: &str,
    topic: &str,
    queue: u32,
) -> Result<Option<u64>> {
    let (group, topic) = (group.into(), topic.into());
    let header = QueryOffset { group, topic, queue, zero_if_not_found: Some(false) };
    match broker.ask(Frame::new(request::QUERY_OFFSET).with_header(&header)).await {
        Err(cause) if code_of(&cause) == Some(status::NOT_FOUND) => Ok(None),
        answer => Ok(answer?.header::<Offset>()?.offset.try_into().ok()),
    }
}

#[cfg(test)]
mod tests {
    use kerolox_message::QueueOffset;

    use super::*;

    fn look(kind: Kind, stored: [u64; 2]) -> Look {
        let stored = stored.map(|count| [Some(1), Some(count)]);
        let mut look = Look { remainders: BTreeMap::new(), stored };
        look.add(kind, 1, None);
        look
    }

    #[test]
    fn a_message_that_is_stored_during_or_between_two_looks_voids_them() {
        let still = look(Kind::DeadLetters, [5, 5]);
        assert!(still.confirms(&still));
        assert!(!still.confirms(&look(Kind::Unread, [4, 5])));
        assert!(!look(Kind::Unread, [5, 6]).confirms(&still));
        assert!(!still.confirms(&look(Kind::Timers, [5, 5])));
        assert!(!look(Kind::Uncounted, [5, 5]).confirms(&still));
    }

    #[test]
    fn what_has_expired_is_no_lag_unless_it_is_on_a_lease() {
        let (consumer_offset, broker_offset) = (QueueOffset(2), QueueOffset(9));
        let progress = QueueProgress { consumer_offset, broker_offset, ..Default::default() };
        assert_eq!([0, 6, 9].map(|first| lag(&progress, first)), [7, 3, 0]);
        assert_eq!(lag(&QueueProgress { deliveries: Some(1), ..progress }, 9), 1);
    }
}
