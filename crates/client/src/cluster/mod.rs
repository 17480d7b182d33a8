//! What a client's producers and consumers share: connections, routes and heartbeats.
//!
//! ```text
//! name_servers ─> routes ─> Route ─> Endpoint ─> Connection ─> session (the broker's requests)
//!                                       └── heartbeat
//! ```
//!
//! Every task is tracked here, and ends when `stopping` is cancelled.

mod endpoint;
mod heartbeat;
mod name_servers;
mod queries;
mod route;
mod routes;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kerolox_remoting::stream::Opening;
use kerolox_remoting::tls::Connector;
use kerolox_remoting::{Format, Hook, Options};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use endpoint::Endpoint;
pub use name_servers::Source;
pub use route::{Route, Target};

use crate::error::Result;
use crate::namespace::Namespace;
use crate::producer::{Checkers, Requests};
use crate::stats::Recorder;
use crate::trace::Tracer;

const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

/// Only an operator's requests are held for long, and those are few.
const BROKER_REQUESTS_MAX: usize = 256;

/// Opens the stream to an address, in place of a socket.
pub type Opener = Arc<dyn Fn(&str) -> Opening + Send + Sync>;

pub struct Settings {
    pub source: Source,
    pub namespace: Arc<Namespace>,
    pub client_id: String,
    pub uses_vip_port: bool,
    pub format: Format,
    pub request_timeout: Duration,
    pub hooks: Vec<Arc<dyn Hook>>,
    pub tls: Connector,
    pub opener: Option<Opener>,
    pub trace_topic: Option<String>,
}

pub struct Cluster {
    pub settings: Settings,
    pub recorder: Recorder,
    pub tracer: Option<Tracer>,
    pub checkers: Checkers,
    pub requests: Requests,
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
    options: Arc<Options>,
    name_servers: name_servers::NameServers,
    /// By advertised address.
    brokers: Mutex<HashMap<String, Arc<Endpoint>>>,
    routes: routes::Routes,
    groups: Mutex<heartbeat::Groups>,
    /// Notified when some broker may not know our groups.
    heartbeat_due: Notify,
}

impl Cluster {
    pub fn new(settings: Settings) -> Arc<Self> {
        let options = Options {
            format: settings.format,
            call_hooks: settings.hooks.clone(),
            requests_max: BROKER_REQUESTS_MAX,
            ..Options::default()
        };
        Arc::new(Self {
            tracer: settings.trace_topic.clone().map(Tracer::new),
            checkers: Checkers::default(),
            requests: Requests::default(),
            settings,
            recorder: Recorder::new(Instant::now()),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            options: Arc::new(options),
            name_servers: Default::default(),
            brokers: Mutex::default(),
            routes: Default::default(),
            groups: Mutex::default(),
            heartbeat_due: Notify::new(),
        })
    }

    pub async fn start(self: &Arc<Self>) -> Result<()> {
        self.find_name_server().await?;
        self.spawn(self.clone().keep_announcing());
        self.spawn(self.clone().keep_writing_traces());
        let cluster = self.clone();
        self.spawn(async move {
            loop {
                sleep(REFRESH_INTERVAL).await;
                cluster.poll_name_server_url().await;
                cluster.refresh_routes().await;
                cluster.brokers.lock().retain(|_, broker| broker.is_in_use());
            }
        });
        Ok(())
    }

    /// Runs `work` on a task until it ends or the client stops.
    pub fn spawn(
        &self,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<()>> {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work))
    }

    pub async fn close(self: &Arc<Self>) -> Result<()> {
        let consumers = self.groups.lock().close();
        let outcomes = join_all(consumers.iter().map(|consumer| consumer.close())).await;
        self.write_last_traces().await;
        self.unregister_producers().await;
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        outcomes.into_iter().collect()
    }

    pub fn namespace(&self) -> &Arc<Namespace> {
        &self.settings.namespace
    }
}
