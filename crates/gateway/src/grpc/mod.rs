//! The broker over RocketMQ's gRPC protocol, which the 5.x SDKs speak.
//!
//! ```text
//! bytes ─> connection: HTTP/2 ─> call: guard, session, budget, decoding ─> forward ─> handler ─> broker
//! ```
//!
//! No call depends on an earlier one. A client that has not sent its settings, as after a restart,
//! is served all the same, though its transactions cannot be checked until it does.

mod budget;
mod burst;
mod call;
mod connection;
mod delivery;
mod driver;
mod forward;
mod guard;
mod leases;
mod properties;
mod receive;
mod refusal;
mod renewals;
mod routes;
mod send;
mod sessions;
mod telemetry;
mod transaction;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kerolox_broker::Broker;
use kerolox_remoting::Dialer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::debug;

pub use connection::is_grpc;
use forward::RouteCache;
pub use routes::{Directory, RouteLookup};
use sessions::{Session, Sessions};

/// When a client leaves, acknowledgements that are on their way get this long.
const RELEASE_DELAY: Duration = Duration::from_secs(1);

/// Whether a client came through this kind of door.
pub(crate) fn is_own(link: &dyn kerolox_broker::clients::Link) -> bool {
    (link as &dyn std::any::Any).is::<Session>()
}

/// What outlives a door.
#[derive(Clone)]
pub struct Setup {
    /// For the calls that are another broker's.
    pub dialer: Dialer,
    pub directory: Arc<dyn Directory>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A client counts once for each connection that it calls on.
    pub sessions: usize,
    /// Calls at once on one connection. A push consumer of an ordered group parks one for each queue.
    pub streams: u32,
    /// Connections to other brokers. A client's connection has one for each that it uses.
    pub links: usize,
    /// What the requests and responses of one connection may hold.
    pub held_bytes: usize,
    /// A client that makes no call for this long has gone. SDKs send a heartbeat every 10 s.
    pub silence: Duration,
    /// A connection that has been quiet for this long is pinged, and has as long again to answer.
    pub ping: Duration,
    /// How long a push consumer's message stays invisible after each renewal.
    pub lease: Duration,
    /// Renewals end then, so that a handler that hangs does not keep a message for ever.
    pub renewed: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sessions: 100_000,
            streams: 4096,
            links: 100_000,
            held_bytes: 256 << 20,
            silence: Duration::from_secs(120),
            ping: Duration::from_secs(20),
            lease: Duration::from_secs(60),
            renewed: Duration::from_secs(3 * 3600),
        }
    }
}

/// Serves one broker, until it is stopped or dropped.
pub struct Door(Arc<Shared>);

struct Shared {
    broker: Arc<Broker>,
    setup: Setup,
    sessions: Sessions,
    route_cache: Arc<RouteCache>,
    link_slots: Arc<Semaphore>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Door {
    pub fn open(broker: Arc<Broker>, mut setup: Setup) -> Self {
        setup.limits.lease = setup.limits.lease.min(broker.settings.timer_limit);
        let stopping = CancellationToken::new();
        let sessions = Sessions::new(setup.limits.sessions, stopping.clone());
        let tasks = TaskTracker::new();
        let names = &broker.settings;
        let route_cache =
            RouteCache::new(setup.directory.clone(), &names.cluster_name, &names.broker_name);
        let link_slots = Arc::new(Semaphore::new(setup.limits.links));
        let door =
            Arc::new(Shared { broker, setup, sessions, route_cache, link_slots, stopping, tasks });
        door.tasks.spawn(door.stopping.clone().run_until_cancelled_owned(door.clone().tend()));
        Self(door)
    }

    /// Serves one connection, past any TLS handshake, until it ends or the door is stopped.
    pub fn serve<S: AsyncRead + AsyncWrite + Send + 'static>(
        &self,
        stream: S,
        client: SocketAddr,
    ) -> impl Future<Output = ()> + Send + use<S> {
        self.0.tasks.track_future(connection::serve(self.0.clone(), Box::pin(stream), client))
    }

    /// Takes no more calls, and returns once those in hand are answered.
    ///
    /// Leases stay as they are: their clients live on, and acknowledge at the next door.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.0.stopping.cancel();
    }
}

impl Shared {
    /// Ends the sessions that have fallen silent, and renews the leases of the others.
    async fn tend(self: Arc<Self>) {
        let limits = self.setup.limits;
        let mut ticks = tokio::time::interval((limits.lease / 6).max(Duration::from_millis(10)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let now = Instant::now();
            self.end(self.sessions.take_silent(now, limits.silence));
            let mut due = Vec::new();
            for session in self.sessions.all() {
                let mut renewals = session.renewals.lock();
                renewals.weed(|handle| self.broker.pops.is_leased(handle));
                due.extend(renewals.due(now, &limits));
            }
            // In parts, so that sends are not kept waiting behind them.
            for part in due.chunks(4096) {
                if let Err(cause) = self.broker.pops.renew(part, limits.lease).await {
                    debug!("leases were not renewed: {cause}");
                }
            }
        }
    }

    /// Takes clients out of their groups, ends their receives, and frees their messages for others.
    fn end(&self, sessions: impl IntoIterator<Item = Arc<Session>>) {
        for session in sessions {
            session.ended.cancel();
            self.broker.clients.disconnect(session.link);
            self.release(&session, None);
        }
    }

    /// A client that lives on over another connection may never have got what was sent on this one.
    fn disconnect(&self, connection: u64) {
        for (session, is_over) in self.sessions.disconnect(connection) {
            if is_over { self.end([session]) } else { self.release(&session, Some(connection)) }
        }
    }

    fn release(&self, session: &Session, connection: Option<u64>) {
        let held = session.renewals.lock().take(connection);
        if !self.stopping.is_cancelled() {
            // Proposed already. If it fails, the leases run out by themselves.
            drop(self.broker.pops.renew(&held, RELEASE_DELAY));
        }
    }
}
