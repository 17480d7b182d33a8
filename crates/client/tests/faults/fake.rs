//! A server that is name server and broker at once. Each test overrides the answers it cares about.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kerolox_client::{Client, ClientBuilder, Message};
use kerolox_message::{Permission, Position, Properties, QueueOffset, Record, Timestamp};
use kerolox_remoting::protocol::group::{Heartbeat, LockQueues, LockedQueues, Members};
use kerolox_remoting::protocol::offset::{CommitOffset, Offset};
use kerolox_remoting::protocol::pull::{Pull, Pulled};
use kerolox_remoting::protocol::route::{BrokerData, GetRoute, QueueData, Route};
use kerolox_remoting::protocol::send::{Send, Sent};
use kerolox_remoting::{Connection, Frame, Options, Reply, Server, Session, request, status};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

/// The only topic. It has one queue on each broker.
pub const TOPIC: &str = "t";

pub enum Answer {
    Usual,
    With(Frame),
    Never,
}

type Override = Box<dyn FnMut(&Frame) -> Answer + std::marker::Send>;

#[derive(Default)]
pub struct State {
    /// Those that its route names.
    pub brokers: Vec<SocketAddr>,
    /// How many messages its queue holds.
    pub stored: u64,
    requests: Vec<Frame>,
    overrides: BTreeMap<i32, Override>,
    member: String,
    unanswered: Vec<Reply>,
}

pub struct Fake {
    pub address: SocketAddr,
    pub state: Arc<Mutex<State>>,
    _server: Server,
}

impl Fake {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
        let address = listener.local_addr().expect("it is bound");
        let state = Arc::new(Mutex::new(State { brokers: vec![address], ..State::default() }));
        let (server, shared) = (Server::new(Options::default(), 64), state.clone());
        server.listen(listener, move |connection| Link(shared.clone(), connection));
        Self { address, state, _server: server }
    }

    pub fn builder(&self) -> ClientBuilder {
        Client::builder().name_servers(self.address.to_string())
    }

    pub async fn client(&self) -> Client {
        self.builder().connect().await.expect("the fake answers")
    }

    pub fn on(
        &self,
        code: i32,
        answer: impl FnMut(&Frame) -> Answer + std::marker::Send + 'static,
    ) {
        self.state.lock().overrides.insert(code, Box::new(answer));
    }

    /// Gives these answers to the next requests with this code, and then the usual ones.
    pub fn next(&self, code: i32, answers: impl IntoIterator<Item = Answer>) {
        let mut answers = Vec::from_iter(answers).into_iter();
        self.on(code, move |_| answers.next().unwrap_or(Answer::Usual));
    }

    pub fn requests(&self, code: i32) -> Vec<Frame> {
        self.state.lock().requests.iter().filter(|request| request.code == code).cloned().collect()
    }

    pub fn count(&self, code: i32) -> usize {
        self.requests(code).len()
    }

    pub fn committed(&self) -> Option<i64> {
        Some(self.requests(request::COMMIT_OFFSET).pop()?.header::<CommitOffset>().ok()?.offset)
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.state.lock().unanswered.clear();
    }
}

struct Link(Arc<Mutex<State>>, Connection);

impl Session for Link {
    async fn request(&mut self, request: Frame, reply: Reply) {
        let mut state = self.0.lock();
        state.requests.push(request.clone());
        let answer = state.overrides.get_mut(&request.code).map(|answer| answer(&request));
        match answer.unwrap_or(Answer::Usual) {
            Answer::Usual => match state.usual(&request) {
                Some(response) => reply.send(Ok(response)),
                None => state.unanswered.push(reply),
            },
            Answer::With(response) => reply.send(Ok(response)),
            Answer::Never => state.unanswered.push(reply),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.lock().unanswered.retain(|reply| reply.connection().id() != self.1.id());
    }
}

impl State {
    fn usual(&mut self, request: &Frame) -> Option<Frame> {
        let success = Frame::success();
        Some(match request.code {
            request::ROUTE if request.header::<GetRoute>().ok()?.topic == TOPIC => {
                success.with_json(&self.route())
            }
            request::ROUTE => Frame::new(status::NO_TOPIC),
            request::SEND_SHORT | request::SEND_BATCH => sent(status::SUCCESS, request),
            request::HEARTBEAT => {
                self.member = request.json::<Heartbeat>().ok()?.client_id;
                success
            }
            request::MEMBERS => {
                success.with_json(&Members { client_ids: vec![self.member.clone()] })
            }
            request::QUERY_OFFSET => success.with_header(&Offset { offset: 0 }),
            request::LOCK_QUEUES => success
                .with_json(&LockedQueues { queues: request.json::<LockQueues>().ok()?.queues }),
            request::PULL => {
                let Pull { offset, messages_max, .. } = request.header().ok()?;
                let offsets = offset as u64..self.stored.min(offset as u64 + messages_max as u64);
                (!offsets.is_empty()).then(|| pulled(offsets.map(record)))?
            }
            _ => success,
        })
    }

    fn route(&self) -> Route {
        let mut route = Route::default();
        for (number, address) in self.brokers.iter().enumerate() {
            let (broker_name, addresses) =
                (format!("b{number}"), [(0, address.to_string())].into());
            route.queues.push(QueueData {
                broker_name: broker_name.clone(),
                permission: Permission::READ_WRITE,
                read_queues: 1,
                write_queues: 1,
                topic_sys_flag: 0,
            });
            route.brokers.push(BrokerData { addresses, broker_name, cluster: "c".into() });
        }
        route
    }
}

/// An answer to a send that says where the message lies.
pub fn sent(code: i32, request: &Frame) -> Frame {
    let queue = Send::read(request).expect("the client's sends can be read").queue as u32;
    Frame::new(code).with_header(&Sent { offset_ids: "ID".into(), queue, ..Sent::default() })
}

/// A message with a body of 1,000 bytes.
pub fn record(offset: u64) -> Record<'static> {
    let host = SocketAddr::from(([127, 0, 0, 1], 1));
    Record {
        topic: TOPIC,
        queue: 0,
        offset: QueueOffset(offset),
        position: Position(offset),
        flag: 0,
        sys_flag: 0,
        born_at: Timestamp(0),
        born_host: host,
        stored_at: Timestamp(0),
        store_host: host,
        reconsume_times: 0,
        prepared_position: Position(0),
        body_crc: 0,
        body: &[7; 1000],
        properties: Properties(""),
    }
}

pub fn pulled<'a>(records: impl IntoIterator<Item = Record<'a>>) -> Frame {
    let (mut body, mut header) = (Vec::new(), Pulled::default());
    for record in records {
        record.write(&mut body);
        header.next_offset = record.offset + 1;
    }
    Frame::success().with_header(&header).with_body(body)
}

pub fn message() -> Message {
    Message::new(TOPIC, "body")
}

pub async fn until(what: &str, holds: impl Fn() -> bool) {
    let poll = async {
        while !holds() {
            sleep(Duration::from_millis(2)).await;
        }
    };
    assert!(timeout(Duration::from_secs(20), poll).await.is_ok(), "waited in vain until {what}");
}

/// Gives the client time to do something that it must not.
pub async fn settle() {
    sleep(Duration::from_millis(150)).await;
}

/// Moves the clock of a single-threaded runtime forward.
pub async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}
