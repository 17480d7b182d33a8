//! A crowd of push consumers, which behave as the stock ones do when their group changes: each asks
//! for the list of members, works out its share of the queues, and pulls that.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kerolox_remoting::protocol::group::{AboutGroup, Consumer, Heartbeat, Subscription};
use kerolox_remoting::protocol::pull::{MAY_PARK, Pull, Pulled};
use kerolox_remoting::protocol::send::{Send, Sent};
use kerolox_remoting::{Connection, Frame, Reply, Session, request, status};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::wire;

pub const GROUPS: usize = 10;
pub const GROUPS_PER_CLIENT: usize = 2;

/// Of the one topic that all groups read. The first members of a group get one each.
pub const QUEUES: u32 = 16;
pub const TOPIC: &str = "crowd";

/// These three are the Java client's.
const CALL_PATIENCE: Duration = Duration::from_secs(3);
const REBALANCE_INTERVAL: Duration = Duration::from_secs(20);
const PAUSE_AFTER_FAILED_PULL: Duration = Duration::from_secs(3);

const PARK: Duration = Duration::from_secs(15);

/// Between the producer's sends, and so the precision of the first acknowledgement's time.
const SEND_INTERVAL: Duration = Duration::from_millis(20);

/// What the crowd has seen since it was last [reset](Crowd::reset).
struct Seen {
    since: Instant,
    first_acknowledgement: Option<Instant>,
    /// For each group: the members that have been given the whole list, by their index in it.
    settled: [HashSet<usize>; GROUPS],
    /// For each group and queue: whether its owner in the whole group has got a message from after the reset.
    consumed: [[bool; QUEUES as usize]; GROUPS],
    /// For each queue: the offset of the first message that was sent after the reset.
    first_offsets: [Option<u64>; QUEUES as usize],
}

impl Seen {
    fn new() -> Self {
        Self {
            since: Instant::now(),
            first_acknowledgement: None,
            settled: Default::default(),
            consumed: Default::default(),
            first_offsets: Default::default(),
        }
    }
}

/// A cheap handle. Its clients run until their runtime ends.
#[derive(Clone)]
pub struct Crowd {
    members_per_group: usize,
    seen: Arc<Mutex<Seen>>,
    notices: Arc<AtomicU64>,
}

impl Crowd {
    /// Connects so many clients to `brokers` in turn, and one producer.
    pub async fn connect(brokers: &[SocketAddr], clients: usize) -> Result<Self> {
        let crowd = Self {
            members_per_group: clients * GROUPS_PER_CLIENT / GROUPS,
            seen: Arc::new(Mutex::new(Seen::new())),
            notices: Arc::default(),
        };
        for number in 0..clients {
            crowd.add_client(brokers[number % brokers.len()], number).await?;
        }
        tokio::spawn(crowd.clone().produce(open(brokers[0], ()).await?));
        Ok(crowd)
    }

    pub fn reset(&self) {
        *self.seen() = Seen::new();
        self.notices.store(0, Ordering::Relaxed);
    }

    pub fn first_acknowledgement(&self) -> Option<Instant> {
        self.seen().first_acknowledgement
    }

    /// Whether every member knows its whole group, and every queue has been consumed by its owner.
    pub fn is_consuming(&self) -> bool {
        let seen = self.seen();
        let all_know = seen.settled.iter().all(|members| members.len() == self.members_per_group);
        all_know && seen.consumed.as_flattened().iter().all(|&has_consumed| has_consumed)
    }

    pub fn notices(&self) -> u64 {
        self.notices.load(Ordering::Relaxed)
    }

    fn seen(&self) -> std::sync::MutexGuard<'_, Seen> {
        self.seen.lock().expect("no holder panics")
    }

    async fn add_client(&self, broker: SocketAddr, number: usize) -> Result<()> {
        let id = format!("192.0.2.1@{number:05}#1234567890123456");
        let memberships = Vec::from_iter((0..GROUPS_PER_CLIENT).map(|each| Membership {
            group: (number * GROUPS_PER_CLIENT + each) % GROUPS,
            changed: Arc::default(),
        }));
        let notices = Notices { memberships: memberships.clone(), count: self.notices.clone() };
        let connection = open(broker, notices).await?;
        let consumer = |membership: &Membership| Consumer {
            group: membership.name(),
            subscriptions: vec![Subscription {
                topic: TOPIC.into(),
                expression: "*".into(),
                ..Subscription::default()
            }],
            ..Consumer::default()
        };
        let consumers = memberships.iter().map(consumer).collect();
        let heartbeat = Heartbeat { client_id: id.clone(), producers: Vec::new(), consumers };
        let heartbeat = Frame::new(request::HEARTBEAT).with_json(&heartbeat);
        connection.call(heartbeat, wire::PATIENCE).await?.into_result()?;
        for membership in memberships {
            tokio::spawn(self.clone().take_part(connection.clone(), id.clone(), membership));
        }
        Ok(())
    }

    async fn take_part(self, connection: Connection, id: String, membership: Membership) {
        let mut pulling = tokio::task::JoinSet::new();
        let mut own_queue = None;
        loop {
            let place = place_in_group(&connection, &id, &membership).await;
            if let Some((index, members)) = place
                && members == self.members_per_group
            {
                self.seen().settled[membership.group].insert(index);
            }

            // After a failed call, a stock client keeps its queues.
            if let Some((index, _)) = place {
                let queue = u32::try_from(index).ok().filter(|&queue| queue < QUEUES);
                if std::mem::replace(&mut own_queue, queue) != queue {
                    pulling.shutdown().await;
                    if let Some(queue) = queue {
                        pulling.spawn(self.clone().pull(
                            connection.clone(),
                            membership.clone(),
                            queue,
                        ));
                    }
                }
            }
            let _ = timeout(REBALANCE_INTERVAL, membership.changed.notified()).await;
        }
    }

    async fn pull(self, connection: Connection, membership: Membership, queue: u32) {
        let mut offset = 0;
        loop {
            let header = wire::pull_header(TOPIC, queue, offset);
            let header = Pull {
                group: membership.name(),
                flags: header.flags | MAY_PARK,
                park_millis: Some(PARK.as_millis() as i64),
                ..header
            };
            let answer =
                connection.call(Frame::new(request::PULL).with_header(&header), 2 * PARK).await;
            let answer =
                answer.ok().filter(|it| matches!(it.code, status::SUCCESS | status::NOTHING_NEW));
            let Some(pulled) = answer.and_then(|answer| answer.header::<Pulled>().ok()) else {
                sleep(PAUSE_AFTER_FAILED_PULL).await;
                continue;
            };
            offset = pulled.next_offset.0 as i64;
            let mut seen = self.seen();
            let is_new = seen.first_offsets[queue as usize]
                .is_some_and(|first| pulled.next_offset.0 > first);
            if is_new && seen.settled[membership.group].len() == self.members_per_group {
                seen.consumed[membership.group][queue as usize] = true;
            }
        }
    }

    /// Sends to the queues in turn, and does not wait for one answer before the next send.
    async fn produce(self, connection: Connection) {
        for queue in (0..QUEUES).cycle() {
            sleep(SEND_INTERVAL).await;
            let (crowd, connection, sent_at) = (self.clone(), connection.clone(), Instant::now());
            tokio::spawn(async move {
                let send = Send {
                    producer_group: "crowd",
                    topic: TOPIC,
                    queue: queue as i32,
                    ..Send::default()
                };
                let answer =
                    connection.call(send.to_frame().with_body("m"), CALL_PATIENCE).await.ok()?;
                let sent: Sent = answer.into_result().ok()?.header().ok()?;
                let mut seen = crowd.seen();
                if sent_at > seen.since {
                    seen.first_acknowledgement.get_or_insert_with(Instant::now);
                    seen.first_offsets[queue as usize].get_or_insert(sent.offset.0);
                }
                Some(())
            });
        }
    }
}

#[derive(Clone)]
struct Membership {
    group: usize,
    changed: Arc<Notify>,
}

impl Membership {
    fn name(&self) -> String {
        format!("crowd-{}", self.group)
    }
}

struct Notices {
    memberships: Vec<Membership>,
    count: Arc<AtomicU64>,
}

impl Session for Notices {
    async fn request(&mut self, request: Frame, _: Reply) {
        let Ok(AboutGroup { group }) = request.header() else { return };
        self.count.fetch_add(1, Ordering::Relaxed);
        for membership in self.memberships.iter().filter(|membership| membership.name() == group) {
            membership.changed.notify_one();
        }
    }
}

async fn open(broker: SocketAddr, session: impl Session) -> Result<Connection> {
    let socket = TcpStream::connect(broker).await.with_context(|| format!("dialling {broker}"))?;
    socket.set_nodelay(true)?;
    let (input, output) = socket.into_split();
    let (connection, driver) = Connection::new(broker, Arc::default());
    tokio::spawn(driver.run(input, output, session));
    Ok(connection)
}

/// A member's index in the sorted list, and the list's length. It asks twice, as a stock client
/// does for its topic and for its retry topic. The list is only searched and not parsed, as all
/// clients share this machine with the brokers.
async fn place_in_group(
    connection: &Connection,
    id: &str,
    membership: &Membership,
) -> Option<(usize, usize)> {
    let ask = async || {
        let request =
            Frame::new(request::MEMBERS).with_header(&AboutGroup { group: membership.name() });
        connection.call(request, CALL_PATIENCE).await.ok()?.into_result().ok()
    };
    ask().await?;
    let list = ask().await?.body;
    let at = memchr::memmem::find(&list, id.as_bytes())?;
    let commas = |bytes: &[u8]| memchr::memchr_iter(b',', bytes).count();
    Some((commas(&list[..at]), commas(&list) + 1))
}
