//! One connection: HTTP/2, and what its calls share.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::budget::Budget;
use super::burst::Burst;
use super::driver::Driver;
use super::forward::Links;
use super::{Shared, call};
use crate::signatures::ProvenUsers;

/// The first byte of HTTP/2's preface.
const HTTP_START: u8 = b'P';

/// How long a door that stops waits for a client to take its last answers.
const GRACE: Duration = Duration::from_secs(3);

/// Whether a connection that begins with this byte is for this door. No remoting frame begins so,
/// as it would be far too long.
pub fn is_grpc(first_byte: u8) -> bool {
    first_byte == HTTP_START
}

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Duplex for S {}

type Stream = Pin<Box<dyn Duplex>>;

/// What the calls of one connection share.
pub(super) struct Peer {
    pub door: Arc<Shared>,
    pub id: u64,
    pub address: SocketAddr,
    pub budget: Budget,
    pub burst: Burst,
    pub links: Arc<Links>,
    pub proven: ProvenUsers,
    /// Whether a denial has been logged as a warning. Only the first is.
    pub has_warned: Arc<AtomicBool>,
    has_called: AtomicBool,
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.links.close();
        self.door.disconnect(self.id);
    }
}

pub(super) async fn serve(door: Arc<Shared>, stream: Stream, address: SocketAddr) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let peer = Peer {
        door: door.clone(),
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        address,
        budget: Budget::new(door.setup.limits.held_bytes),
        burst: Burst::default(),
        links: Arc::default(),
        proven: ProvenUsers::default(),
        has_warned: Arc::default(),
        has_called: false.into(),
    };
    let outcome = converse(Arc::new(peer), stream).await;
    // The cause may quote the peer's bytes, so it is logged escaped.
    let cause = outcome.err().map(|cause| cause.to_string());
    debug!(peer = %address, ?cause, "a gRPC connection ended");
}

async fn converse(peer: Arc<Peer>, stream: Stream) -> io::Result<()> {
    let (limits, mut driver) = (peer.door.setup.limits, Driver::default());
    let answer = service_fn(|request| {
        peer.has_called.store(true, Ordering::Relaxed);
        call::answer(peer.clone(), request).map(Ok::<_, Infallible>)
    });
    let mut http = pin!(
        http2::Builder::new(driver.new.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(limits.ping)
            .keep_alive_timeout(limits.ping)
            .max_concurrent_streams(limits.streams)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), answer)
    );
    // Pings begin only once the client has sent its preface.
    let mute = async {
        sleep(limits.silence).await;
        if peer.has_called.load(Ordering::Relaxed) {
            std::future::pending().await
        }
    };
    let served = poll_fn(|task| driver.poll(&peer, http.as_mut(), task));
    tokio::select! {
        biased;
        ended = served => return ended.map_err(io::Error::other),
        () = mute => return Err(io::ErrorKind::TimedOut.into()),
        () = peer.door.stopping.cancelled() => {}
    }
    http.as_mut().graceful_shutdown();
    let rest = poll_fn(|task| driver.poll(&peer, http.as_mut(), task));
    timeout(GRACE, rest).await?.map_err(io::Error::other)
}
