//! Questions about brokers and queues, which consumers and operators both ask.

use std::sync::Arc;
use std::time::SystemTime;

use kerolox_message::Timestamp;
use kerolox_remoting::protocol::offset::{AboutQueue, Offset, OffsetByTime};
use kerolox_remoting::protocol::route::{ClusterInfo, MASTER_ID};
use kerolox_remoting::{Frame, Header, request, status};

use super::{Cluster, Endpoint};
use crate::error::{Error, Result};
use crate::{Queue, StartFrom};

impl Cluster {
    /// The master of each broker that a name server knows, in one cluster or in all. Never none.
    pub async fn masters(self: &Arc<Self>, wanted: Option<&str>) -> Result<Vec<Arc<Endpoint>>> {
        let (server, response) = self.call_name_server(Frame::new(request::CLUSTER_INFO)).await?;
        if response.code != status::SUCCESS {
            return Err(server.refused(response));
        }
        let info: ClusterInfo = response.json().map_err(|cause| server.malformed(cause))?;
        let brokers =
            info.brokers.values().filter(|on| wanted.is_none_or(|name| on.cluster == name));
        let masters = brokers.map(|broker| match broker.addresses.get(&MASTER_ID) {
            Some(address) => Ok(self.broker_at(address)),
            None => Err(Error::Unreachable {
                address: format!("broker {:?}", broker.broker_name),
                cause: "it has no master".into(),
            }),
        });
        let masters = masters.collect::<Result<Vec<_>>>()?;
        if masters.is_empty() {
            let address = wanted.map_or("a broker".into(), |name| format!("cluster {name:?}"));
            return Err(Error::Unreachable {
                address,
                cause: format!("{} knows none", server.address),
            });
        }
        Ok(masters)
    }

    /// Asks the queue's broker. `request` is given the topic's name with its namespace.
    pub async fn ask_about(
        self: &Arc<Self>,
        queue: &Queue,
        request: impl FnOnce(String) -> Frame,
    ) -> Result<(Arc<Endpoint>, Frame)> {
        let ask = async {
            let route = self.route(queue.topic()).await?;
            let broker = route.broker(queue)?.leading();
            Ok((broker.clone(), self.ask(broker, request(route.topic.clone())).await?))
        };
        ask.await.inspect_err(|error: &Error| {
            if error.blames_route() {
                self.doubt_route(queue.topic());
            }
        })
    }

    /// Makes one of the requests that name only a queue.
    pub async fn look_up<H: Header>(self: &Arc<Self>, code: i32, queue: &Queue) -> Result<H> {
        let request =
            |topic| Frame::new(code).with_header(&AboutQueue { topic, queue: queue.id() });
        let (broker, response) = self.ask_about(queue, request).await?;
        response.header().map_err(|cause| broker.malformed(cause))
    }

    /// The offset that a place in a queue has now.
    pub async fn offset_of(self: &Arc<Self>, queue: &Queue, place: StartFrom) -> Result<u64> {
        let Offset { offset } = match place {
            StartFrom::Offset(offset) => return Ok(offset.min(i64::MAX as u64)),
            StartFrom::First => self.look_up(request::MIN_OFFSET, queue).await?,
            StartFrom::Last => self.look_up(request::MAX_OFFSET, queue).await?,
            StartFrom::Time(time) => self.offset_by_time(queue, time).await?,
        };
        // RocketMQ says -1 of a queue that has never had a message.
        Ok(offset.max(0) as u64)
    }

    async fn offset_by_time(self: &Arc<Self>, queue: &Queue, time: SystemTime) -> Result<Offset> {
        let timestamp = Timestamp::from(time).0.try_into().unwrap_or(i64::MAX);
        let request = |topic| {
            let header = OffsetByTime { topic, queue: queue.id(), timestamp, boundary: None };
            Frame::new(request::OFFSET_BY_TIME).with_header(&header)
        };
        let (broker, response) = self.ask_about(queue, request).await?;
        response.header().map_err(|cause| broker.malformed(cause))
    }
}
