//! `kerolox group reset`. It plans, shows the plan, and then moves each queue to just that offset.

use anyhow::{Context, Result, bail, ensure};
use kerolox_client::StartFrom;
use kerolox_message::name;
use kerolox_remoting::protocol::MessageQueue;
use kerolox_remoting::protocol::consumer::{Offsets, ResetOffsets};
use kerolox_remoting::{Frame, request};

use crate::admin::cluster::{Cluster, distinct, each};
use crate::admin::progress::{self, Members};
use crate::admin::queues::{Contents, offset_at};
use crate::commands::confirm::Confirmation;
use crate::commands::output::{self, Output, Record, counted, record};
use crate::commands::time;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Flags {
    group: String,

    /// first, last, a time such as "2026-01-31 14:30", or an age such as 10m
    #[arg(long, value_name = "PLACE", group = "target", value_parser = time::place)]
    to: Option<StartFrom>,

    /// An offset, in the one queue that --topic, --queue and if need be --broker choose
    #[arg(long, value_name = "N", group = "target")]
    to_offset: Option<u64>,

    /// Only this topic; may be repeated [default: all that the group has read]
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,

    /// Only the queues of this broker
    #[arg(long, value_name = "NAME")]
    broker: Option<String>,

    /// Only the queues with this number
    #[arg(long, value_name = "N")]
    queue: Option<u32>,

    /// Show what would move, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    confirmation: Confirmation,
}

struct Move {
    queue: MessageQueue,
    from: u64,
    to: u64,
}

impl Move {
    fn repeated(&self) -> u64 {
        self.from.saturating_sub(self.to)
    }

    fn skipped(&self) -> u64 {
        self.to.saturating_sub(self.from)
    }

    fn row(&self) -> Record {
        record! {
            "topic": &self.queue.topic,
            "broker": &self.queue.broker_name,
            "queue": self.queue.queue_id,
            "from": self.from,
            "to": self.to,
            "repeated": self.repeated(),
            "skipped": self.skipped(),
        }
    }

    async fn make(&self, cluster: &Cluster, group: &str) -> Result<()> {
        let header = ResetOffsets {
            group: group.into(),
            topic: self.queue.topic.clone(),
            queue: Some(self.queue.queue_id as i32),
            offset: Some(self.to as i64),
            // RocketMQ 4 knows no single queues, and reads these as "to the end, but never forwards".
            timestamp: -1,
            is_forced: Some(false),
        };
        let (broker, request) = (&self.queue.broker_name, Frame::new(request::RESET_OFFSETS));
        let Offsets { queues } = cluster.ask(broker, request.with_header(&header)).await?.json()?;
        let is_there = queues.get(&self.queue).is_some_and(|offset| offset.0 == self.to);
        ensure!(is_there, "{broker} cannot reset single queues; use `mqadmin resetOffsetByTime`");
        Ok(())
    }
}

pub async fn run(cluster: &Cluster, output: &Output, flags: Flags) -> Result<()> {
    let (group, _) = cluster.group(&flags.group).await?;
    let moves = plan(cluster, &group, &flags).await?;
    cluster.check_complete()?;
    let rows = Vec::from_iter(moves.iter().map(Move::row));
    if !output.is_json() {
        output::print(&output::table(&rows))?;
    }
    let repeated: u64 = moves.iter().map(Move::repeated).sum();
    let skipped: u64 = moves.iter().map(Move::skipped).sum();
    let effect = format!("read {} again and skip {skipped}", counted(repeated, "message"));
    let outcome =
        record! { "group": &group, "repeated": repeated, "skipped": skipped, "queues": rows };
    if flags.dry_run {
        return output.done(&format!("group {group} would {effect}"), outcome);
    }

    flags.confirmation.ask(&format!("have group {group} {effect}"))?;
    let outcomes = each(&moves, async |step| step.make(cluster, &group).await).await;
    outcomes
        .into_iter()
        .collect::<Result<()>>()
        .context("not every queue has moved; run it again")?;
    output.done(&format!("group {group} will {effect}"), outcome)
}

async fn plan(cluster: &Cluster, group: &str, flags: &Flags) -> Result<Vec<Move>> {
    let mut topics = flags.topics.clone();
    if topics.is_empty() {
        let members = Members::of(cluster, group).await;
        topics.extend(members.subscriptions().map(|(topic, _)| topic.clone()));
        let read = progress::of(cluster, group, None).await.queues;
        topics.extend(read.into_keys().map(|queue| queue.topic));
        topics.retain(|topic| !topic.starts_with(name::RETRY_PREFIX));
        ensure!(!topics.is_empty(), "group {group} has read no topic yet; name one with --topic");
    }
    let mut chosen = Vec::new();
    for topic in distinct(topics) {
        let (topic, _) = cluster.topic(&topic).await?;
        let bounds = Contents::of(cluster, &topic).await.queues;
        for (queue, standing) in progress::of(cluster, group, Some(&topic)).await.queues {
            let is_chosen = flags.queue.is_none_or(|number| number == queue.queue_id)
                && flags.broker.as_ref().is_none_or(|name| *name == queue.broker_name);
            if let Some(bounds) = bounds.get(&queue).filter(|_| is_chosen) {
                chosen.push((queue, standing.consumer_offset.0, bounds.offsets()));
            }
        }
    }
    ensure!(!chosen.is_empty(), "no queue is chosen; `kerolox topic show` lists those there are");
    ensure!(
        flags.to.is_some() || chosen.len() == 1,
        "an offset is of one queue, and {} are chosen; add --topic, --queue or --broker",
        chosen.len()
    );
    let moves = each(chosen, async |(queue, from, offsets)| {
        let (min, max) = (offsets.start, offsets.end);
        let to = match (flags.to, flags.to_offset) {
            (Some(StartFrom::First), _) => min,
            (Some(StartFrom::Time(at)), _) => offset_at(cluster, &queue, time::of(at)).await?,
            (_, Some(offset)) if (min..=max).contains(&offset) => offset,
            (_, Some(offset)) => bail!("the queue has no offset {offset}; give {min} to {max}"),
            _ => max,
        };
        Ok(Move { queue, from: from.max(min), to })
    });
    moves.await.into_iter().collect()
}
