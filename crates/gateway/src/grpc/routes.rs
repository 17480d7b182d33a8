//! Routes and assignments: which queues a topic has, and where a client reaches each.
//!
//! A broker name that is alone is reached the way that the client came, which holds behind a
//! forwarded port and through a failover. Where there are several, that way may lead to any of
//! them, so each is named by its advertised address, whose port speaks this protocol too.

use std::net::SocketAddr;

use kerolox_broker::topics::{Later, TopicConfig};
use kerolox_grpc::schema::{
    self as wire, Address, AddressScheme, Assignment, Code, Endpoints, MessageQueue, MessageType,
    QueryAssignmentRequest, QueryAssignmentResponse, QueryRouteRequest, QueryRouteResponse,
    Resource, Status,
};
use kerolox_message::Permission;
use kerolox_remoting::protocol::route::{BrokerData, MASTER_ID, QueueData, Route};

use super::call::Call;
use super::refusal::{self, Fault, refuse};

/// In the endpoints of a request.
const ADDRESSES_MAX: usize = 32;
const HOST_BYTES_MAX: usize = 255;

/// About what a queue, and each of its addresses, takes in a response.
const QUEUE_BYTES: usize = 512;

const TYPES: [(&str, MessageType); 4] = [
    ("NORMAL", MessageType::Normal),
    ("FIFO", MessageType::Fifo),
    ("DELAY", MessageType::Delay),
    ("TRANSACTION", MessageType::Transaction),
];

/// The name servers.
pub trait Directory: Send + Sync + 'static {
    /// `None` if the topic has no route, or no name server answers.
    fn route<'a>(&'a self, topic: &'a str) -> Later<'a, Option<Route>>;
}

/// The one type of message that a topic takes, unless it takes all.
pub(super) fn declared_type(config: &TopicConfig) -> Option<MessageType> {
    let declared = config.message_type()?;
    TYPES.iter().find_map(|&(name, kind)| (name == declared).then_some(kind))
}

impl Call {
    pub(super) async fn route(
        &self,
        request: QueryRouteRequest,
    ) -> Result<QueryRouteResponse, Fault> {
        let message_queues = self.queues(&request.topic, request.endpoints).await?;
        Ok(QueryRouteResponse { message_queues, ..Status::ok().into() })
    }

    /// Every member gets the same, as leases keep members apart: any queue of each broker, or in an
    /// ordered group each queue by itself.
    pub(super) async fn assignment(
        &self,
        request: QueryAssignmentRequest,
    ) -> Result<QueryAssignmentResponse, Fault> {
        let group = self.broker.groups.get(refusal::group(&request.group)?).await?;
        let mut queues = self.queues(&request.topic, request.endpoints).await?;
        queues.retain(|queue| {
            matches!(queue.permission(), wire::Permission::Read | wire::Permission::ReadWrite)
        });
        if !group.is_ordered {
            queues.retain(|queue| queue.id == 0);
            queues.iter_mut().for_each(|queue| queue.id = -1);
        }
        if queues.is_empty() {
            let topic = refusal::topic(&request.topic)?;
            let remark =
                format_args!("topic {topic:?} has no readable queue; change its permission");
            return refuse(Code::Forbidden, remark);
        }
        let assignments = queues.into_iter().map(|queue| Assignment { message_queue: Some(queue) });
        Ok(QueryAssignmentResponse { assignments: assignments.collect(), ..Status::ok().into() })
    }

    /// In a steady order, since SDKs choose the broker of a message group by it.
    async fn queues(
        &self,
        topic: &Option<Resource>,
        way_in: Option<Endpoints>,
    ) -> Result<Vec<MessageQueue>, Fault> {
        let (name, way_in) = (refusal::topic(topic)?, check_endpoints(way_in)?);
        let (cluster, mut route) = (self.cluster().await?, self.find_or_create(name).await?);
        let own_name = &self.broker.settings.broker_name;
        let is_alone =
            cluster.brokers.iter().chain(&route.brokers).all(|on| on.broker_name == *own_name);
        // A topic that is only on other brokers is theirs to check.
        let accepted = match self.broker.topics.inspect(name, declared_type) {
            Ok(Some(declared)) => vec![declared.into()],
            _ => TYPES.map(|(_, kind)| kind.into()).into(),
        };

        route.queues.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
        let mut queues = Vec::new();
        for on in &route.queues {
            let nodes = route.brokers.iter().find(|nodes| nodes.broker_name == on.broker_name);
            let endpoints =
                if is_alone { Some(way_in.clone()) } else { nodes.and_then(advertised) };
            let Some(endpoints) = endpoints else { continue };
            let count = on.read_queues.max(on.write_queues);
            self.charge.reserve(count as usize * (1 + endpoints.addresses.len()) * QUEUE_BYTES)?;
            let broker =
                wire::Broker { name: on.broker_name.clone(), id: 0, endpoints: Some(endpoints) };
            queues.extend((0..count).map(|id| MessageQueue {
                topic: topic.clone(),
                id: id as i32,
                permission: permission(on, id).into(),
                broker: Some(broker.clone()),
                accept_message_types: accepted.clone(),
            }));
        }
        if queues.is_empty() {
            let remark = format_args!("no broker has a queue of topic {name:?} now; ask again");
            return refuse(Code::TopicNotFound, remark);
        }
        Ok(queues)
    }

    /// Every broker has a topic that is named after its cluster. Without its route the call fails,
    /// and the client keeps the routes that it has.
    async fn cluster(&self) -> Result<Route, Fault> {
        let route = self.setup.directory.route(&self.broker.settings.cluster_name).await;
        let remark = "no name server knows this broker now; check that one runs, and ask again";
        route.map_or_else(|| refuse(Code::InternalServerError, remark), Ok)
    }

    async fn find_or_create(&self, topic: &str) -> Result<Route, Fault> {
        if let Some(route) = self.setup.directory.route(topic).await {
            return Ok(route);
        }
        self.broker.topics.create(topic).await?;
        Ok(self.setup.directory.route(topic).await.unwrap_or_default())
    }
}

fn check_endpoints(endpoints: Option<Endpoints>) -> Result<Endpoints, Fault> {
    let is_legal = |Endpoints { addresses, .. }: &Endpoints| {
        (1..=ADDRESSES_MAX).contains(&addresses.len())
            && addresses.iter().all(|address| address.host.len() <= HOST_BYTES_MAX)
    };
    endpoints.filter(is_legal).map_or_else(
        || {
            let remark = format_args!(
                "the endpoints are not legal; give 1 to {ADDRESSES_MAX} addresses, \
                 with hosts of at most {HOST_BYTES_MAX} bytes"
            );
            refuse(Code::IllegalAccessPoint, remark)
        },
        Ok,
    )
}

fn permission(on: &QueueData, id: u32) -> wire::Permission {
    let reads = id < on.read_queues && on.permission.allows(Permission::READ);
    let writes = id < on.write_queues && on.permission.allows(Permission::WRITE);
    match (reads, writes) {
        (true, true) => wire::Permission::ReadWrite,
        (true, false) => wire::Permission::Read,
        (false, true) => wire::Permission::Write,
        (false, false) => wire::Permission::None,
    }
}

/// The leader's address, and then its followers', which pass clients on to it. SDKs take a list
/// only of IP addresses of one kind.
fn advertised(nodes: &BrokerData) -> Option<Endpoints> {
    let (scheme, leader) = address(nodes.addresses.get(&MASTER_ID)?)?;
    let followers = nodes.addresses.range(MASTER_ID + 1..).filter_map(|(_, text)| address(text));
    let alike = followers.filter(|&(kind, _)| kind == scheme && kind != AddressScheme::DomainName);
    let addresses = [leader].into_iter().chain(alike.map(|(_, address)| address)).collect();
    Some(Endpoints { scheme: scheme.into(), addresses })
}

fn address(text: &str) -> Option<(AddressScheme, Address)> {
    let (host, port) = text.rsplit_once(':')?;
    let (scheme, host) = match text.parse() {
        Ok(SocketAddr::V4(_)) => (AddressScheme::Ipv4, host.into()),
        Ok(SocketAddr::V6(address)) => (AddressScheme::Ipv6, address.ip().to_string()),
        Err(_) => (AddressScheme::DomainName, host.into()),
    };
    Some((scheme, Address { host, port: port.parse().ok()? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(addresses: &[(u64, &str)]) -> Option<Vec<String>> {
        let addresses = addresses.iter().map(|&(id, text)| (id, text.into())).collect();
        let endpoints = advertised(&BrokerData { addresses, ..BrokerData::default() })?;
        Some(endpoints.addresses.into_iter().map(|address| address.host).collect())
    }

    #[test]
    fn followers_are_listed_only_in_a_form_that_sdks_take() {
        let mixed = [(0, "10.0.0.2:1"), (1, "10.0.0.1:1"), (2, "[::1]:1"), (3, "c:1")];
        assert_eq!(hosts(&mixed).unwrap(), ["10.0.0.2", "10.0.0.1"]);
        assert_eq!(hosts(&[(0, "a:1"), (1, "b:1")]).unwrap(), ["a"]);
        assert_eq!(hosts(&[(0, "[::1]:1")]).unwrap(), ["::1"]);
        assert_eq!(hosts(&[(1, "10.0.0.1:1")]), None);
    }
}
