//! A broker's side of registration: it keeps name servers in other processes told of its topics.
//!
//! Each name server has a task of its own, so one that is slow or away holds up no other. It is told
//! everything on connecting and every 30 s, and what has changed at once. Tables go in pages, which
//! name servers merge, so no number of topics outgrows a frame. A deleted topic is not reported: the
//! tool that deletes it tells the name servers, as the request for that is about a whole cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use kerolox_message::{Timestamp, body_crc};
use kerolox_remoting::protocol::DataVersion;
use kerolox_remoting::protocol::admin::{TopicConfig, TopicTable};
use kerolox_remoting::protocol::registration::{Register, RegisterBody};
use kerolox_remoting::protocol::route::{GetRoute, MASTER_ID, Route};
use kerolox_remoting::{Connection, Frame, address, fastjson, request, status};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::routes::REGISTRATION_INTERVAL;

const PAGE_TOPICS: usize = 2000;

/// For connecting, and for each call.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// How long a client's request waits for name servers. Clients give up after 3 s.
const CLIENTS_PATIENCE: Duration = Duration::from_secs(1);

type Failure = Box<dyn Error + Send + Sync>;

pub struct Registrar {
    node: Register,
    started_at: Timestamp,
    table: Mutex<Table>,
    servers: Vec<Remote>,
}

#[derive(Default)]
struct Table {
    topics: BTreeMap<String, TopicConfig>,
    change_count: u64,
    /// For each name server, the topics that have changed since it was told.
    untold: Vec<BTreeSet<String>>,
}

struct Remote {
    address: String,
    connection: Mutex<Option<Connection>>,
    changed: Notify,
    /// How many changes it has taken. Nobody waits for one that is away, so that counts as all.
    told: watch::Sender<u64>,
}

impl Registrar {
    /// `advertised` is the broker's address as clients reach it.
    pub fn new(
        cluster: &str,
        broker_name: &str,
        advertised: &str,
        name_servers: Vec<String>,
    ) -> Self {
        let remote = |address| Remote {
            address,
            connection: Mutex::default(),
            changed: Notify::new(),
            told: watch::Sender::new(0),
        };
        let untold = vec![BTreeSet::new(); name_servers.len()];
        Self {
            node: Register {
                cluster: cluster.into(),
                broker_name: broker_name.into(),
                broker_id: MASTER_ID,
                address: advertised.into(),
                // No Java slave can follow this broker, but a Java name server needs the field.
                replication_address: Some(advertised.into()),
                compressed: Some(false),
                ..Register::default()
            },
            started_at: Timestamp::now(),
            table: Mutex::new(Table { untold, ..Table::default() }),
            servers: name_servers.into_iter().map(remote).collect(),
        }
    }

    pub fn put_topic(&self, config: TopicConfig) {
        let mut table = self.table.lock();
        table.change_count += 1;
        for untold in &mut table.untold {
            untold.insert(config.topic_name.clone());
        }
        table.topics.insert(config.topic_name.clone(), config);
        self.servers.iter().for_each(|server| server.changed.notify_one());
    }

    pub fn remove_topic(&self, topic: &str) {
        let mut table = self.table.lock();
        for untold in &mut table.untold {
            untold.remove(topic);
        }
        table.topics.remove(topic);
        // A page that has the topic may be on its way, and must arrive before the route is deleted.
        table.change_count += 1;
        self.servers.iter().for_each(|server| server.changed.notify_one());
    }

    /// Keeps the broker in the routes until the set is dropped, which closes the connections.
    pub fn start(self: &Arc<Self>) -> JoinSet<()> {
        (0..self.servers.len()).map(|number| self.clone().keep_told(number)).collect()
    }

    /// Waits briefly until every name server that answers has all changes so far.
    pub async fn told(&self) {
        let (count, deadline) = (self.table.lock().change_count, Instant::now() + CLIENTS_PATIENCE);
        for server in &self.servers {
            let _ =
                timeout_at(deadline, server.told.subscribe().wait_for(|&told| told >= count)).await;
        }
    }

    /// A topic's route, from the first name server that answers.
    pub async fn route(&self, topic: &str) -> Option<Route> {
        let header = GetRoute { topic: topic.into(), standard_json: None };
        for server in &self.servers {
            let Some(connection) = server.connection.lock().clone() else { continue };
            let request = Frame::new(request::ROUTE).with_header(&header);
            match connection.call(request, CLIENTS_PATIENCE).await {
                Ok(answer) if answer.code == status::SUCCESS => return answer.json().ok(),
                _ => {}
            }
        }
        None
    }

    async fn keep_told(self: Arc<Self>, number: usize) {
        let server = &self.servers[number];
        let mut version =
            DataVersion { timestamp: self.started_at.0 as i64, ..DataVersion::default() };
        let mut last_cause = String::new();
        loop {
            let cause = self.connect(number, &mut version).await.to_string();
            let was_registered = server.connection.lock().take().is_some();
            server.told.send_replace(u64::MAX);
            if was_registered || cause != last_cause {
                warn!(
                    ?cause,
                    "the broker is not in the routes of {}; trying again", server.address
                );
            }
            last_cause = cause;
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    /// Runs one connection, and gives the cause of its end.
    async fn connect(&self, number: usize, version: &mut DataVersion) -> Failure {
        let dial = async {
            let target = address::host_and_port(&self.servers[number].address).ok_or("no port")?;
            let socket = timeout(PATIENCE, TcpStream::connect(target)).await??;
            socket.set_nodelay(true)?;
            Ok((socket.peer_addr()?, socket))
        };
        let (peer, mut socket) = match dial.await {
            Ok(dialled) => dialled,
            Err(cause) => return cause,
        };
        let (input, output) = socket.split();
        let (connection, driver) = Connection::new(peer, Arc::default());
        tokio::select! {
            ended = driver.run(input, output, ()) => {
                ended.map_or_else(Failure::from, |()| "it closed the connection".into())
            }
            Err(cause) = self.tell(number, &connection, version) => cause,
        }
    }

    async fn tell(
        &self,
        number: usize,
        connection: &Connection,
        version: &mut DataVersion,
    ) -> Result<std::convert::Infallible, Failure> {
        let server = &self.servers[number];
        self.table.lock().untold[number].clear();
        self.tell_all(connection, version, true).await?;
        *server.connection.lock() = Some(connection.clone());
        info!("registered with {}", server.address);

        let mut again_at = Instant::now() + REGISTRATION_INTERVAL;
        loop {
            let (page, count) = self.table.lock().take_untold(number);
            if !page.is_empty() {
                version.counter += 1;
                self.register(connection, *version, page).await?;
            }
            let Some(count) = count else { continue };
            server.told.send_replace(count);
            let _ = timeout_at(again_at, server.changed.notified()).await;
            if Instant::now() >= again_at {
                self.tell_all(connection, version, false).await?;
                again_at = Instant::now() + REGISTRATION_INTERVAL;
            }
        }
    }

    /// Under an unchanged version a name server only fills gaps, so that a write permission that an
    /// operator has wiped there stays wiped.
    async fn tell_all(
        &self,
        connection: &Connection,
        version: &mut DataVersion,
        replaces: bool,
    ) -> Result<(), Failure> {
        let mut after = Bound::Unbounded;
        loop {
            let page: BTreeMap<_, _> = {
                let table = self.table.lock();
                let rest = table.topics.range::<String, _>((after, Bound::Unbounded));
                rest.take(PAGE_TOPICS)
                    .map(|(name, config)| (name.clone(), config.clone()))
                    .collect()
            };
            let Some(last) = page.keys().next_back() else { return Ok(()) };
            after = Bound::Excluded(last.clone());
            version.counter += i64::from(replaces);
            self.register(connection, *version, page).await?;
        }
    }

    async fn register(
        &self,
        connection: &Connection,
        data_version: DataVersion,
        topics: BTreeMap<String, TopicConfig>,
    ) -> Result<(), Failure> {
        let body = fastjson::to_vec(&RegisterBody { table: TopicTable { data_version, topics } });
        let header = Register { body_crc: Some(body_crc(&body)), ..self.node.clone() };
        let request = Frame::new(request::REGISTER_BROKER).with_header(&header).with_body(body);
        connection.call(request, PATIENCE).await?.into_result()?;
        Ok(())
    }
}

impl Table {
    /// A page of what a name server lacks and, if that is all, the count of changes that it covers.
    fn take_untold(&mut self, number: usize) -> (BTreeMap<String, TopicConfig>, Option<u64>) {
        let untold = &mut self.untold[number];
        let names = std::iter::from_fn(|| untold.pop_first()).take(PAGE_TOPICS);
        let page =
            names.filter_map(|name| self.topics.get(&name).cloned().map(|config| (name, config)));
        (page.collect(), untold.is_empty().then_some(self.change_count))
    }
}
