//! `kerolox topic`.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand, ValueEnum};
use kerolox_message::{Permission, name};
use kerolox_remoting::protocol::admin::{PutTopic, TopicConfig};
use kerolox_remoting::{Frame, request};

use super::Common;
use crate::admin::cluster::{Cluster, PerBroker, distinct, each};
use crate::admin::progress::{self, Lag};
use crate::admin::queues::{Contents, length};
use crate::commands::confirm::Confirmation;
use crate::commands::output::{Output, Record, Value, counted, record};

const DEFAULT_QUEUES: u32 = 8;
const MESSAGE_TYPE: &str = "message.type";
const RETENTION_HOURS: &str = "reserve.time";
const RETENTION_BYTES: &str = "reserve.bytes";

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// List topics, with their sizes and rates
    List {
        /// Also system, retry and dead-letter topics
        #[arg(short, long)]
        all: bool,
    },
    /// Show a topic's settings, queues and groups
    Show { topic: String },
    /// Create a topic on every broker that lacks it
    Create {
        topic: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change the settings that are given, and keep the rest
    Update {
        topic: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete topics, with their messages and every group's offsets in them
    Delete {
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args, Default, PartialEq)]
struct Settings {
    /// Queues on each broker [a new topic's: 8]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    queues: Option<u32>,

    /// Write to only the first N queues, so that the others can be drained
    #[arg(long, value_name = "N")]
    write_queues: Option<u32>,

    /// What clients may do
    #[arg(long, value_enum, ignore_case = true)]
    permission: Option<Access>,

    /// The one type of message that gRPC clients may send
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    #[arg(value_parser = ["normal", "fifo", "delay", "transaction", "mixed"])]
    kind: Option<String>,

    /// How long messages are kept, in whole hours or days, as in 7d; `default` for the broker's
    #[arg(long, value_name = "TIME", value_parser = hours)]
    retention: Option<Limit>,

    /// The most that the topic takes on each broker, as in 10GiB; `default` for no limit
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    retention_size: Option<Limit>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Access {
    ReadWrite = 6,
    Read = 4,
    Write = 2,
}

/// `None` leaves it to the broker.
#[derive(Clone, Copy, PartialEq)]
struct Limit(Option<u64>);

fn hours(text: &str) -> Result<Limit, String> {
    limit(text, |text| {
        let seconds = humantime::parse_duration(text).map_err(|cause| cause.to_string())?.as_secs();
        (seconds % 3600 == 0).then_some(seconds / 3600).ok_or("give whole hours, as in 2h".into())
    })
}

fn bytes(text: &str) -> Result<Limit, String> {
    limit(text, |text| Ok(text.parse::<ByteSize>()?.as_u64()))
}

fn limit(text: &str, parse: impl Fn(&str) -> Result<u64, String>) -> Result<Limit, String> {
    match text.trim() {
        text if text.eq_ignore_ascii_case("default") => Ok(Limit(None)),
        text => match parse(text)? {
            0 => Err("give more than 0, or `default`".into()),
            limit => Ok(Limit(Some(limit))),
        },
    }
}

pub async fn run(Flags { command, common }: Flags) -> Result<()> {
    let run = async |cluster: &Cluster, output: &Output| match command {
        Command::List { all } => list(cluster, output, all).await,
        Command::Show { topic } => show(cluster, output, &topic).await,
        Command::Create { topic, settings } => create(cluster, output, &topic, &settings).await,
        Command::Update { topic, settings, confirmation } => {
            update(cluster, output, &topic, &settings, &confirmation).await
        }
        Command::Delete { topics, confirmation } => {
            delete(cluster, output, &topics, &confirmation).await
        }
    };
    common.run(run).await
}

pub fn permission_name(permission: Permission) -> &'static str {
    match [Permission::READ, Permission::WRITE].map(|wanted| permission.allows(wanted)) {
        [true, true] => "read-write",
        [true, false] => "read",
        [false, true] => "write",
        [false, false] => "none",
    }
}

fn limit_of(config: &TopicConfig, attribute: &str) -> Option<u64> {
    config.attributes.get(attribute)?.parse().ok()
}

async fn list(cluster: &Cluster, output: &Output, all: bool) -> Result<()> {
    let topics = cluster.topics().await;
    let listed = topics.iter().filter(|(topic, _)| cluster.is_listed(topic, all));
    let row = async |(topic, configs): (&String, &PerBroker<TopicConfig>)| {
        let contents = Contents::of(cluster, topic).await;
        let permissions = configs.values().map(|config| permission_name(config.permission));
        record! {
            "topic": topic,
            "queues": contents.queues.len(),
            "messages": contents.messages(),
            "size": contents.bytes().map(Value::Bytes),
            "in_per_second": contents.messages_per_second,
            "last_message": contents.last_stored_at(),
            "permission": distinct(permissions).join(", "),
        }
    };
    output.list(each(listed, row).await, "there is no topic; --all shows the system's")
}

async fn show(cluster: &Cluster, output: &Output, topic: &str) -> Result<()> {
    let (topic, configs) = cluster.topic(topic).await?;
    let contents = Contents::of(cluster, &topic).await;
    let brokers = configs.iter().map(|(broker, config)| {
        record! {
            "broker": broker,
            "read_queues": config.read_queues,
            "write_queues": config.write_queues,
            "permission": permission_name(config.permission),
            "type": config.attributes.get(MESSAGE_TYPE).map(|kind| kind.to_lowercase()),
            "retention_hours": limit_of(config, RETENTION_HOURS),
            "retention_size": limit_of(config, RETENTION_BYTES).map(Value::Bytes),
        }
    });
    let queues = contents.queues.iter().map(|(queue, stats)| {
        record! {
            "broker": &queue.broker_name,
            "queue": queue.queue_id,
            "min_offset": stats.min_offset.0,
            "max_offset": stats.max_offset.0,
            "size": stats.bytes.map(Value::Bytes),
            "last_message": stats.last_stored_at(),
        }
    });
    let group = async |group: String| -> Record {
        let progress = progress::of(cluster, &group, Some(&topic)).await;
        let lag = Lag::of(progress.queues.values());
        record! {
            "group": group,
            "lag": lag.messages,
            "waiting_since": lag.waiting_since,
            "out_per_second": progress.messages_per_second,
        }
    };
    output.show(record! {
        "topic": &topic,
        "messages": contents.messages(),
        "size": contents.bytes().map(Value::Bytes),
        "in_per_second": contents.messages_per_second,
        "brokers": Vec::from_iter(brokers),
        "queues": Vec::from_iter(queues),
        "groups": each(progress::groups_of(cluster, &topic).await, group).await,
    })
}

impl Settings {
    fn applied_to(&self, old: &TopicConfig) -> TopicConfig {
        let mut new = old.clone();
        new.read_queues = self.queues.unwrap_or(old.read_queues);
        new.write_queues = self.write_queues.or(self.queues).unwrap_or(old.write_queues);
        new.permission = self.permission.map_or(old.permission, |access| Permission(access as u8));
        new.attributes
            .extend(self.kind.iter().map(|kind| (MESSAGE_TYPE.into(), kind.to_uppercase())));
        for (key, limit) in
            [(RETENTION_HOURS, self.retention), (RETENTION_BYTES, self.retention_size)]
        {
            match limit {
                Some(Limit(Some(limit))) => new.attributes.insert(key.into(), limit.to_string()),
                Some(Limit(None)) => new.attributes.remove(key),
                None => None,
            };
        }
        new
    }

    fn request(&self, old: &TopicConfig) -> Result<Frame> {
        let new = self.applied_to(old);
        ensure!(
            new.write_queues <= new.read_queues || self.write_queues.is_none(),
            "nobody would read the last of {} write queues; give as many --queues",
            new.write_queues
        );
        let added = new.attributes.iter().filter(|&(key, it)| old.attributes.get(key) != Some(it));
        let removed = old.attributes.keys().filter(|key| !new.attributes.contains_key(*key));
        let changes = added.map(|(key, value)| format!("+{key}={value}"));
        let changes = Vec::from_iter(changes.chain(removed.map(|key| format!("-{key}"))));
        Ok(Frame::new(request::PUT_TOPIC).with_header(&PutTopic {
            topic: new.topic_name,
            template: Some(name::TEMPLATE_TOPIC.into()),
            read_queues: new.read_queues,
            write_queues: new.write_queues,
            permission: new.permission,
            filter_type: Some("SINGLE_TAG".into()),
            sys_flag: Some(new.topic_sys_flag),
            ordered: Some(new.order),
            attributes: Some(changes.join(",")),
        }))
    }
}

/// A topic that is there already stays as it is, so that a script can run twice.
async fn create(cluster: &Cluster, output: &Output, topic: &str, wanted: &Settings) -> Result<()> {
    let topic = cluster.wire.qualify(topic);
    name::check_topic(&topic)?;
    let existing = cluster.find_topic(&topic).await;
    ensure!(
        existing.values().all(|config| wanted.applied_to(config) == *config),
        "topic {topic} exists with other settings; change them with `kerolox topic update`"
    );
    let plain = TopicConfig {
        topic_name: topic.clone(),
        read_queues: DEFAULT_QUEUES,
        write_queues: DEFAULT_QUEUES,
        permission: Permission::READ_WRITE,
        ..TopicConfig::default()
    };
    // A broker that has joined gets the settings of the others.
    let model = existing.values().next().unwrap_or(&plain);
    let mut request = wanted.request(model)?;
    if !existing.is_empty() {
        let all = model.attributes.iter().map(|(key, value)| format!("+{key}={value}"));
        let attributes = Some(Vec::from_iter(all).join(","));
        request =
            Frame::new(request.code).with_header(&PutTopic { attributes, ..request.header()? });
    }
    let lacking = distinct(cluster.brokers.keys().filter(|on| !existing.contains_key(*on)));
    cluster.change(lacking.iter().map(|broker| (broker.as_str(), request.clone()))).await?;
    let sentence = match lacking.is_empty() {
        true => format!("topic {topic} exists already"),
        false => format!("created topic {topic} on {}", lacking.join(", ")),
    };
    output.done(&sentence, record! { "topic": topic, "brokers": lacking })
}

async fn update(
    cluster: &Cluster,
    output: &Output,
    topic: &str,
    wanted: &Settings,
    confirmation: &Confirmation,
) -> Result<()> {
    ensure!(*wanted != Settings::default(), "no setting is given; see --help");
    let (topic, configs) = cluster.topic(topic).await?;
    let mut requests = Vec::new();
    for (broker, config) in &configs {
        requests.push((broker.as_str(), wanted.request(config)?));
    }

    let queues = Contents::of(cluster, &topic).await.queues;
    let dropped =
        queues.iter().filter(|(queue, _)| wanted.queues.is_some_and(|n| queue.queue_id >= n));
    let hidden: u64 = dropped.map(|(_, stats)| length(&stats.offsets())).sum();
    let mut losses = Vec::from_iter(
        (hidden > 0).then(|| format!("hide {} in its last queues", counted(hidden, "message"))),
    );
    // What the broker would keep is not known here, so any new limit may be a lower one.
    let may_lower = |limit: Option<Limit>, key| {
        configs.values().any(|config| match (limit, limit_of(config, key)) {
            (Some(Limit(Some(new))), old) => old.is_none_or(|old| new < old),
            (Some(Limit(None)), old) => old.is_some() && key == RETENTION_HOURS,
            (None, _) => false,
        })
    };
    if may_lower(wanted.retention, RETENTION_HOURS) {
        let age = wanted.retention.and_then(|limit| limit.0);
        let age = age.map(|hours| humantime::format_duration(Duration::from_secs(hours * 3600)));
        let age = age.map_or("the broker's retention".into(), |age| age.to_string());
        losses.push(format!("drop messages older than {age}"));
    }
    if may_lower(wanted.retention_size, RETENTION_BYTES) {
        losses.push("drop the oldest messages beyond its size".into());
    }
    cluster.check_complete()?;
    if !losses.is_empty() {
        confirmation.ask(&format!("have topic {topic} {}", losses.join(", and ")))?;
    }
    cluster.change(requests).await?;
    let brokers = distinct(configs.keys());
    output.done(&format!("updated topic {topic}"), record! { "topic": topic, "brokers": brokers })
}

async fn delete(
    cluster: &Cluster,
    output: &Output,
    topics: &[String],
    confirmation: &Confirmation,
) -> Result<()> {
    let (mut names, mut count, mut groups) = (Vec::new(), 0, Vec::new());
    for topic in distinct(topics) {
        let (topic, _) = cluster.topic(&topic).await?;
        count += Contents::of(cluster, &topic).await.messages();
        groups.extend(progress::groups_of(cluster, &topic).await);
        names.push(topic);
    }
    cluster.check_complete()?;
    let what = format!("topic {} with {}", names.join(", "), counted(count, "message"));
    match groups.is_empty() {
        true => confirmation.ask(&format!("delete {what}"))?,
        false => {
            confirmation.ask(&format!("delete {what}, read by {}", distinct(groups).join(", ")))?
        }
    }
    for topic in &names {
        cluster.delete_topic(topic).await?;
    }
    output.done(&format!("deleted {what}"), record! { "topics": names, "messages": count })
}
