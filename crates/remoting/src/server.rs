//! Accepts connections, and waits for all of them when it stops.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{debug, warn};

use crate::{Connection, Options, Session};

/// The pause after a failed accept, which usually means that file descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Any number of listeners, under one limit on connections.
pub struct Server {
    options: Arc<Options>,
    connections_max: usize,
    slots: Arc<Semaphore>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    pub fn new(options: Options, connections_max: usize) -> Self {
        Self {
            options: Arc::new(options),
            connections_max,
            slots: Arc::new(Semaphore::new(connections_max)),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Serves each connection to `listener` with a session that `open` makes for it.
    pub fn listen<S: Session>(
        &self,
        listener: TcpListener,
        open: impl Fn(Connection) -> S + Send + 'static,
    ) {
        let (options, limit) = (self.options.clone(), self.connections_max);
        let (slots, stopping, tasks) =
            (self.slots.clone(), self.stopping.clone(), self.tasks.clone());
        self.tasks.spawn(async move {
            while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
                let (mut socket, peer) = match accepted {
                    Ok(accepted) => accepted,
                    Err(cause) => {
                        warn!("cannot accept a connection: {cause}");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                        continue;
                    }
                };
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                let Ok(slot) = slots.clone().try_acquire_owned() else {
                    warn!(%peer, "refused a connection: {limit} are open, which is the limit");
                    continue;
                };
                let (connection, driver) =
                    Connection::closed_by(stopping.child_token(), peer, options.clone());
                let session = open(connection);
                tasks.spawn(async move {
                    let outcome = async {
                        socket.set_nodelay(true)?;
                        let (input, output) = socket.split();
                        driver.run(input, output, session).await
                    };
                    log_end(peer, outcome.await);
                    drop(slot);
                });
            }
        });
    }

    /// Stops accepting and reading, and returns once the requests in hand are answered.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopping.cancel();
    }
}

fn log_end(peer: SocketAddr, outcome: io::Result<()>) {
    match outcome {
        Ok(()) => debug!(%peer, "a connection ended"),
        // The cause may quote the peer's bytes, so it is logged escaped.
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            warn!(%peer, cause = ?cause.to_string(), "closed a connection that sent a bad frame");
        }
        Err(cause) => debug!(%peer, %cause, "a connection ended"),
    }
}
