//! Message traces: what is recorded of each event, and the task that writes it.
//!
//! Recording never waits. A trace that finds no room, or whose send fails, is dropped and logged.

mod buffer;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use kerolox_message::{OffsetId, Timestamp, property, unique_id};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use buffer::{Buffer, Trace};

use crate::cluster::Cluster;
use crate::{Client, Decision, Delivery, Message, Receipt};

const PRODUCER_GROUP: &str = "_INNER_TRACE_PRODUCER";
const DEFAULT_REGION: &str = "DefaultRegion";

/// How long traces gather, so that many share a message.
const LINGER: Duration = Duration::from_millis(100);

/// Ordinals of Java's `MessageType`.
const PLAIN: u8 = 0;
const HALF: u8 = 1;
const DECIDED: u8 = 2;
const DELAYED: u8 = 3;

/// Ordinals of Java's `ConsumeReturnType`.
const HANDLED: u8 = 0;
const FAILED: u8 = 4;

pub struct Tracer {
    topic: String,
    buffer: Mutex<Buffer>,
    has_traces: Notify,
    /// Held while writing, so that closing waits for a message that is on its way.
    writing: tokio::sync::Mutex<()>,
}

/// Ties the end of a delivery to its beginning.
#[derive(Clone)]
pub struct Span(Arc<Began>);

struct Began {
    id: String,
    group: String,
    at: Instant,
}

/// A transaction that is being decided.
pub struct Ending<'a> {
    topic: &'a str,
    id: String,
    tag: Option<&'a str>,
    keys: Option<&'a str>,
    host: String,
    region: Option<&'a str>,
    is_check: bool,
}

impl<'a> Ending<'a> {
    pub fn local(message: &'a Message, receipt: &'a Receipt) -> Self {
        Self {
            topic: message.get_topic(),
            id: receipt.id().into(),
            tag: message.get_tag(),
            keys: message.get_property(property::KEYS),
            host: store_host(receipt),
            region: receipt.trace_region.as_deref(),
            is_check: false,
        }
    }

    pub fn checked(half: &'a Delivery) -> Self {
        Self {
            topic: half.topic(),
            id: half.id(),
            tag: half.tag(),
            keys: half.property(property::KEYS),
            host: half.store_host().to_string(),
            region: region(half),
            is_check: true,
        }
    }
}

impl Tracer {
    pub fn new(topic: String) -> Self {
        let (buffer, has_traces, writing) = Default::default();
        Self { topic, buffer, has_traces, writing }
    }

    pub fn sent(&self, group: &str, message: &Message, receipt: &Receipt, took: Duration) {
        let (topic, id) = (message.get_topic(), receipt.id());
        let Some(region) = receipt.trace_region.as_ref().filter(|_| topic != self.topic) else {
            return;
        };
        let kind = match (message.is_half(), message.is_delayed()) {
            (true, _) => HALF,
            (false, true) => DELAYED,
            (false, false) => PLAIN,
        };
        let keys = message.get_property(property::KEYS);
        let fields: [&dyn Display; _] = [
            &"Pub",
            &(Timestamp::now() - took),
            region,
            &group,
            &topic,
            &id,
            &message.get_tag().unwrap_or_default(),
            &keys.unwrap_or_default(),
            &store_host(receipt),
            &message.get_body().len(),
            &millis(took),
            &kind,
            &receipt.offset_id(),
            &true,
        ];
        self.record(Trace::new(id, keys, &fields));
    }

    pub fn ended(&self, group: &str, ending: Ending<'_>, decision: Decision) {
        let Ending { topic, id, tag, keys, host, region: Some(region), is_check } = ending else {
            return;
        };
        let state = match decision {
            Decision::Commit => "COMMIT_MESSAGE",
            Decision::Rollback => "ROLLBACK_MESSAGE",
            Decision::Unknown => "UNKNOW",
        };
        let fields: [&dyn Display; _] = [
            &"EndTransaction",
            &Timestamp::now(),
            &region,
            &group,
            &topic,
            &id,
            &tag.unwrap_or_default(),
            &keys.unwrap_or_default(),
            &host,
            &DECIDED,
            &id,
            &state,
            &is_check,
        ];
        self.record(Trace::new(&id, keys, &fields));
    }

    /// Each of `batch` that is traced, with its region, id and keys. Tracing the consumption of
    /// traces would never end.
    fn traced<'a>(
        &self,
        batch: &'a [Delivery],
    ) -> impl Iterator<Item = (&'a Delivery, &'a str, String, Option<&'a str>)> {
        let others = batch.iter().filter(|each| each.topic() != self.topic);
        others.filter_map(|each| {
            Some((each, region(each)?, each.id(), each.property(property::KEYS)))
        })
    }

    fn delivered(&self, group: String, batch: &[Delivery]) -> Span {
        let (began, now) = (Began { id: unique_id(), group, at: Instant::now() }, Timestamp::now());
        for (delivery, region, id, keys) in self.traced(batch) {
            let fields: [&dyn Display; _] = [
                &"SubBefore",
                &now,
                &region,
                &began.group,
                &began.id,
                &id,
                &(delivery.delivery_count() - 1).min(i32::MAX as u32),
                &keys.unwrap_or_default(),
            ];
            self.record(Trace::new(&id, keys, &fields));
        }
        Span(Arc::new(began))
    }

    fn handled(&self, Span(began): &Span, batch: &[Delivery], is_success: bool) {
        for (_, _, id, keys) in self.traced(batch) {
            let fields: [&dyn Display; _] = [
                &"SubAfter",
                &began.id,
                &id,
                &millis(began.at.elapsed()),
                &is_success,
                &keys.unwrap_or_default(),
                &if is_success { HANDLED } else { FAILED },
                &Timestamp::now(),
                &began.group,
            ];
            self.record(Trace::new(&id, keys, &fields));
        }
    }

    fn record(&self, trace: Trace) {
        self.buffer.lock().push(trace);
        self.has_traces.notify_one();
    }

    async fn write(&self, cluster: &Arc<Cluster>) {
        let _writing = self.writing.lock().await;
        let take = || self.buffer.lock().take();
        while let Some((body, keys)) = take() {
            let producer = Client::internal(cluster.clone()).producer(PRODUCER_GROUP);
            let mut message = Message::new(&self.topic, body);
            if !keys.is_empty() {
                message = message.with(property::KEYS, &keys);
            }
            let producer = producer.timeout(cluster.settings.request_timeout);
            if let Err(error) = producer.send_unseen(message).await {
                warn!(topic = self.topic, "traces were lost: {error}");
            }
            let dropped = std::mem::take(&mut self.buffer.lock().dropped);
            if dropped > 0 {
                warn!(topic = self.topic, dropped, "traces came faster than they could be written");
            }
        }
    }
}

impl Cluster {
    /// Records that messages are handed to the application. `group` has its namespace.
    #[inline]
    pub fn trace_delivered(&self, group: &str, batch: &[Delivery]) -> Option<Span> {
        Some(self.tracer.as_ref()?.delivered(self.namespace().strip(group).into(), batch))
    }

    /// Records that the application is done with them.
    #[inline]
    pub fn trace_handled(&self, span: Option<&Span>, batch: &[Delivery], is_success: bool) {
        if let (Some(span), Some(tracer)) = (span, &self.tracer) {
            tracer.handled(span, batch, is_success);
        }
    }

    pub async fn keep_writing_traces(self: Arc<Self>) {
        let Some(tracer) = &self.tracer else { return };
        loop {
            tracer.has_traces.notified().await;
            sleep(LINGER).await;
            tracer.write(&self).await;
        }
    }

    /// Allows time for the message that is on its way, and as much again for the rest.
    pub async fn write_last_traces(self: &Arc<Self>) {
        let Some(tracer) = &self.tracer else { return };
        if timeout(2 * self.settings.request_timeout, tracer.write(self)).await.is_err() {
            warn!(topic = tracer.topic, "traces were lost: the client closed before they left");
        }
    }
}

/// The region of a message's broker, if that allows traces.
fn region(delivery: &Delivery) -> Option<&str> {
    let is_on = delivery.property(property::TRACE_ON) != Some("false");
    is_on.then(|| delivery.property(property::REGION).unwrap_or(DEFAULT_REGION))
}

fn store_host(receipt: &Receipt) -> String {
    OffsetId::parse(receipt.offset_id()).map(|id| id.host.to_string()).unwrap_or_default()
}

/// Java reads it as an `int`.
fn millis(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}
