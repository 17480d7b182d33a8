//! Request and reply. A request is an ordinary message; the broker pushes its reply to the asker.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use kerolox_message::name::TEMPLATE_TOPIC;
use kerolox_message::{Properties, Timestamp, property, sys_flag, unique_id};
use kerolox_remoting::protocol::send::{DeliverReply, Send};
use kerolox_remoting::{Frame, Refusal, request, status};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::Producer;
use crate::backoff::finite;
use crate::delivery::INFLATED_BYTES_MAX;
use crate::error::{Error, Result};
use crate::{Delivery, Message, compression};

const CORRELATION_ID: &str = "CORRELATION_ID";
const TIME_TO_LIVE: &str = "TTL";
const MESSAGE_TYPE: &str = "MSG_TYPE";

const PENDING_MAX: usize = 10_000;

/// The answer to a [request](Producer::request).
#[derive(Clone)]
pub struct Reply {
    body: Bytes,
    properties: String,
    sys_flag: i32,
}

impl Reply {
    /// The body, uncompressed.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The value of a property.
    pub fn property(&self, name: &str) -> Option<&str> {
        Properties(&self.properties).get(name)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("body_bytes", &self.body.len()).finish_non_exhaustive()
    }
}

/// A client's requests that await a reply.
pub struct Requests {
    slots: Semaphore,
    /// By correlation id.
    pending: Mutex<HashMap<String, oneshot::Sender<Reply>>>,
}

impl Default for Requests {
    fn default() -> Self {
        Self { slots: Semaphore::new(PENDING_MAX), pending: Mutex::default() }
    }
}

/// Gives up its place when it is dropped.
struct Pending<'a> {
    requests: &'a Requests,
    correlation_id: String,
    reply: oneshot::Receiver<Reply>,
    _slot: Option<SemaphorePermit<'a>>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.requests.pending.lock().remove(&self.correlation_id);
    }
}

impl Requests {
    async fn open(&self) -> Pending<'_> {
        let _slot = self.slots.acquire().await.ok();
        let (correlation_id, (sender, reply)) = (unique_id(), oneshot::channel());
        self.pending.lock().insert(correlation_id.clone(), sender);
        Pending { requests: self, correlation_id, reply, _slot }
    }

    /// Hands a reply to its request. A refusal reaches the one who replied.
    pub fn answer(&self, delivery: &Frame) -> Result<(), Refusal> {
        let DeliverReply { properties, sys_flag, .. } = delivery.header()?;
        let correlation_id = Properties(&properties).get(CORRELATION_ID).unwrap_or_default();
        let asker = self.pending.lock().remove(correlation_id);
        let reply = Reply { body: Bytes::copy_from_slice(&delivery.body), properties, sys_flag };
        asker.and_then(|asker| asker.send(reply).ok()).ok_or_else(|| {
            Refusal::new(
                status::SYSTEM_ERROR,
                "the request was answered or given up; drop the reply",
            )
        })
    }
}

impl Producer {
    /// Sends a message, and returns the first [reply](Self::reply) that a consumer gives to it
    /// `within` that time. Without one it is [`Error::NoReply`]; a send fails as it always does.
    ///
    /// A client has up to 10,000 requests open, and further ones wait within their time. Dropping
    /// the future gives the request up, though its message may still be handled.
    pub async fn request(&self, message: Message, within: Duration) -> Result<Reply> {
        let (cluster, within) = (&self.client.cluster, finite(within));
        let deadline = Instant::now() + within;
        let late = |what| move |_| Error::timeout(what, within);
        let pending = timeout_at(deadline, cluster.requests.open()).await;
        let mut pending = pending.map_err(late("earlier requests to be answered"))?;
        let message = (self.admit(message)?)
            .with(CORRELATION_ID, &pending.correlation_id)
            .with(property::REPLY_TO_CLIENT, &cluster.settings.client_id)
            .with(TIME_TO_LIVE, &within.as_millis().to_string());

        // A broker finds the asker by its heartbeat, which must be there before the reply.
        cluster.add_producer(self.group()?);
        let (topic, queues) = (message.get_topic(), self.settings.new_topic_queues);
        let route = match cluster.cached_route_for_sending(topic, queues) {
            Some(route) => route,
            None => timeout_at(deadline, cluster.route_for_sending(topic, queues))
                .await
                .map_err(late("a name server's answer"))??,
        };
        // One broker that is silent must leave time for the others.
        let _ = timeout(within / 4, cluster.announce_to(&route)).await;

        let left = deadline.saturating_duration_since(Instant::now());
        let sender = self.clone().with(|settings| {
            settings.before_send.clear();
            settings.timeout = settings.timeout.min(left);
        });
        let receipt = sender.send(message).await?;
        let reply = cluster.stopping.run_until_cancelled(timeout_at(deadline, &mut pending.reply));
        let Ok(Ok(mut reply)) = reply.await.ok_or(Error::Closed)? else {
            return Err(Error::NoReply { id: receipt.id, waited: within });
        };
        if reply.sys_flag & sys_flag::COMPRESSED != 0 {
            let body = compression::inflate(&reply.body, reply.sys_flag, INFLATED_BYTES_MAX);
            let (queue, offset) = (receipt.queue, receipt.offset);
            let unreadable = |cause| Error::Unreadable {
                queue,
                offset,
                cause: format!("in its reply, {cause}"),
            };
            reply.body = body.map_err(unreadable)?.into();
        }
        Ok(reply)
    }

    /// Answers a [request](Self::request), from this or any other RocketMQ client. `Ok` says that
    /// the asker took the reply. It is tried once, and is not kept for an asker that is away.
    pub async fn reply(&self, request: &Delivery, body: impl Into<Bytes>) -> Result<()> {
        let (cluster, started_at) = (&self.client.cluster, Instant::now());
        let [Some(asker), Some(correlation_id), Some(cluster_name)] =
            [property::REPLY_TO_CLIENT, CORRELATION_ID, property::CLUSTER]
                .map(|name| request.property(name))
        else {
            return Err(Error::invalid(format_args!(
                "message {:?} is not a request; reply only where `is_request()` holds",
                request.id()
            )));
        };
        let topic = format!("{cluster_name}_REPLY_TOPIC");
        let message = (self.admit(Message::new(&topic, body))?)
            .with(MESSAGE_TYPE, "reply")
            .with(CORRELATION_ID, correlation_id)
            .with(property::REPLY_TO_CLIENT, asker)
            .with(TIME_TO_LIVE, request.property(TIME_TO_LIVE).unwrap_or("0"));
        let send = async {
            let parcel = self.pack(&message).await?;
            let header = Send {
                producer_group: self.group()?,
                // The broker's own topic, so it has no namespace.
                topic: &topic,
                template: TEMPLATE_TOPIC,
                template_queues: 1,
                sys_flag: parcel.sys_flag,
                born_at: Timestamp::now(),
                flag: message.flag,
                properties: Properties(&parcel.properties),
                ..Send::default()
            };
            let frame = Frame { code: request::SEND_REPLY_SHORT, ..header.to_frame() };
            // The asker is sure to be known to the broker that stored its request.
            cluster.ask_about(request.queue(), |_| frame.with_body(parcel.body)).await.map(drop)
        };
        let outcome = send.await;
        self.conclude(&[message], outcome.as_ref().map(|()| &[][..]), started_at);
        outcome
    }
}

impl Delivery {
    /// Whether its producer awaits a [reply](Producer::reply).
    pub fn is_request(&self) -> bool {
        [property::REPLY_TO_CLIENT, CORRELATION_ID].iter().all(|name| self.property(name).is_some())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn reply_to(pending: &Pending<'_>) -> Frame {
        let mut header = DeliverReply::default();
        property::push(&mut header.properties, CORRELATION_ID, &pending.correlation_id);
        Frame::new(request::DELIVER_REPLY).with_header(&header).with_body("pong")
    }

    #[test]
    fn requests_are_bounded_and_a_dropped_one_leaves_nothing() {
        let requests = Requests::default();
        let open = || requests.open().now_or_never();
        let mut all: Vec<_> = (0..PENDING_MAX).map(|_| open().unwrap()).collect();
        assert!(open().is_none());

        let (answered, given_up) = (reply_to(&all[0]), reply_to(&all[1]));
        requests.answer(&answered).unwrap();
        assert_eq!(all[0].reply.try_recv().unwrap().body(), "pong");
        assert!(requests.answer(&answered).is_err());

        all.clear();
        assert!(requests.pending.lock().is_empty() && open().is_some());
        assert!(requests.answer(&given_up).is_err());
    }
}
