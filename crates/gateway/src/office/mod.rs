//! What a node does with its clients: it serves them, forwards them to the leader, or has them wait.
//!
//! ```text
//! remoting ─> front ─┬─> this node's broker <─┬─ gRPC
//!                    └─> a tunnel ─> leader <─┘
//! ```
//!
//! Stock remoting clients keep an address for 30 s, so their connections outlive a change of leader.
//! A gRPC connection is closed by one, and its client opens another at once.

mod front;
mod upstream;

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use kerolox_broker::Broker;
use kerolox_remoting::stream::{Opening, Stream};
use kerolox_remoting::{Connection, Server, Session};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{grpc, remoting};
use front::Front;

/// Boxed, so that the hot path is compiled here, once and for speed, and not in each caller.
pub type Served = Pin<Box<dyn Future<Output = ()> + Send>>;

/// How long a client is held for a leader to appear: past an election, and short of its own 3 s.
const HOLD_MAX: Duration = Duration::from_millis(2500);

/// How long a node that no longer leads gets to answer what was forwarded to it.
const DRAIN_MAX: Duration = Duration::from_secs(3);

/// A dead leader is named for a moment more, and is not dialled without a pause.
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

const SPLICE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum Protocol {
    Remoting,
    Grpc,
}

/// Opens a stream to the leader's front door, for the client at an address.
pub type Tunnels = Arc<dyn Fn(Protocol, SocketAddr) -> Opening + Send + Sync>;

#[derive(Clone)]
enum Duty {
    Serve(Arc<Desk>),
    Forward(Tunnels),
    Wait(Waiting),
}

/// Why clients are neither served nor forwarded.
#[derive(Clone, Copy)]
pub enum Waiting {
    NoLeader,
    /// This node is starting or ending its time as leader.
    LeaderChanging,
    /// The broker is new, and has yet to copy the groups and users of its cluster.
    Joining,
}

/// A broker while it takes requests.
struct Desk {
    broker: Arc<Broker>,
    grpc: grpc::Door,
    /// The bursts of remoting requests that are being taken.
    bursts: TaskTracker,
}

/// A cheap handle. It starts with its clients waiting.
#[derive(Clone)]
pub struct Office {
    duty: watch::Sender<Duty>,
    grpc: grpc::Setup,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl Office {
    pub fn new(grpc: grpc::Setup) -> Self {
        let (connections, closing) = (TaskTracker::new(), CancellationToken::new());
        Self { duty: watch::Sender::new(Duty::Wait(Waiting::NoLeader)), grpc, connections, closing }
    }

    pub fn serve(&self, broker: Arc<Broker>) {
        let grpc = grpc::Door::open(broker.clone(), self.grpc.clone());
        self.duty.send_replace(Duty::Serve(Arc::new(Desk {
            broker,
            grpc,
            bursts: TaskTracker::new(),
        })));
    }

    pub fn forward(&self, leader: Tunnels) {
        self.duty.send_replace(Duty::Forward(leader));
    }

    /// Has clients wait. Returns once the sends that a broker took have been proposed.
    pub async fn pause(&self, reason: Waiting) {
        if let Duty::Serve(desk) = self.duty.send_replace(Duty::Wait(reason)) {
            desk.bursts.close();
            tokio::join!(desk.bursts.wait(), desk.grpc.stop());
        }
    }

    /// Ends the gRPC connections, once their calls are answered. Remoting ones end with their server.
    pub async fn close(&self) {
        self.closing.cancel();
        let duty = self.duty.borrow().clone();
        if let Duty::Serve(desk) = duty {
            desk.grpc.stop().await;
        }
    }

    /// The broker, while this node leads.
    pub fn broker(&self) -> Option<Arc<Broker>> {
        match &*self.duty.borrow() {
            Duty::Serve(desk) => Some(desk.broker.clone()),
            Duty::Forward(_) | Duty::Wait(_) => None,
        }
    }

    pub fn has_clients(&self) -> bool {
        !self.connections.is_empty()
    }

    /// Serves remoting clients on a port.
    pub fn listen(&self, door: &Server, listener: TcpListener) {
        let office = self.clone();
        door.listen(listener, move |connection| office.session(connection));
    }

    /// Serves a remoting client that another node, or the console, passes on.
    pub fn adopt(&self, door: &Server, stream: Box<dyn Stream>, client: SocketAddr) -> Served {
        let office = self.clone();
        Box::pin(door.adopt(stream, client, move |connection| office.session(connection)))
    }

    fn session(&self, connection: Connection) -> impl Session + use<> {
        Front::new(connection, self.duty.subscribe(), remoting::session, self.connections.token())
    }

    /// Serves one gRPC connection. A follower passes on its bytes.
    pub fn grpc(&self, mut stream: Box<dyn Stream>, client: SocketAddr) -> Served {
        let (mut duty, closing) = (self.duty.subscribe(), self.closing.clone());
        Box::pin(self.connections.track_future(async move {
            let mut failure = None;
            let found = timeout(HOLD_MAX, find(&mut duty, Protocol::Grpc, client, &mut failure));
            match closing.run_until_cancelled(found).await {
                Some(Ok(Found::Desk(desk))) => desk.grpc.serve(stream, client).await,
                Some(Ok(Found::Tunnel(mut tunnel))) => tokio::select! {
                    _ = copy_bidirectional_with_sizes(&mut stream, &mut tunnel, SPLICE_BYTES, SPLICE_BYTES) => {}
                    () = async { drop(duty.changed().await); sleep(DRAIN_MAX).await } => {}
                    () = closing.cancelled() => {}
                },
                _ => {}
            }
        }))
    }
}

enum Found {
    Desk(Arc<Desk>),
    Tunnel(Box<dyn Stream>),
}

/// Waits until a client can be served, here or by the leader. `duty` is marked as seen up to then.
/// `failure` is kept at why the present leader could last not be reached.
async fn find(
    duty: &mut watch::Receiver<Duty>,
    protocol: Protocol,
    client: SocketAddr,
    failure: &mut Option<io::Error>,
) -> Found {
    loop {
        *failure = None;
        let present = duty.borrow_and_update().clone();
        let attempt = async {
            match present {
                Duty::Serve(desk) => Found::Desk(desk),
                Duty::Forward(open) => loop {
                    match open(protocol, client).await {
                        Ok(tunnel) => break Found::Tunnel(tunnel),
                        Err(cause) => {
                            *failure = Some(cause);
                            sleep(REDIAL_PAUSE).await;
                        }
                    }
                },
                Duty::Wait(_) => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            found = attempt => return found,
            Ok(()) = duty.changed() => {}
        }
    }
}
