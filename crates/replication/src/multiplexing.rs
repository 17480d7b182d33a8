//! Many byte streams over one connection, by HTTP/2. Each has a window of its own, so a stream whose
//! reader has stopped holds up no other. Part of the protocol between nodes.
//!
//! A stream is a request whose path names the protocol and whose `client` header has the client's
//! address. The two bodies are the bytes.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h2::{RecvStream, SendStream};
use kerolox_remoting::stream::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;

use crate::{Service, Tunnel};

/// What one stream may have on its way, or waiting for its reader. A small answer queues behind the
/// windows of all busy streams: with 256 KiB, 40 of them doubled the p99 of other clients' sends. The
/// price is that one client moves at most this much in each round trip between the nodes.
const STREAM_WINDOW_BYTES: u32 = 64 << 10;

/// The most that HTTP/2 allows. It takes 32,768 stalled streams to fill.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

/// h2 guards against strangers that reset many streams. Here a whole crowd may leave at once.
const RESETS_MAX: usize = 1 << 20;

const CLIENT_HEADER: &str = "client";
const REMOTING_PATH: &str = "/remoting";
const GRPC_PATH: &str = "/grpc";

/// The end that opens streams.
pub(crate) struct Opener {
    requests: h2::client::SendRequest<Bytes>,
    driver: JoinHandle<Result<(), h2::Error>>,
}

impl Opener {
    pub async fn start(connection: Box<dyn Stream>) -> io::Result<Self> {
        let mut builder = h2::client::Builder::new();
        builder
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_pending_accept_reset_streams(RESETS_MAX)
            .max_local_error_reset_streams(None);
        let (requests, driver) = builder.handshake(connection).await.map_err(io::Error::other)?;
        Ok(Self { requests, driver: tokio::spawn(driver) })
    }

    pub fn is_open(&self) -> bool {
        !self.driver.is_finished()
    }

    /// Returns once the other end has taken the stream.
    pub async fn open(&self, service: Service) -> io::Result<Box<dyn Stream>> {
        let (path, client) = match service {
            Service::Remoting(client) => (REMOTING_PATH, client),
            Service::Grpc(client) => (GRPC_PATH, client),
            Service::NameServer | Service::Clients => {
                return Err(io::ErrorKind::InvalidInput.into());
            }
        };
        let request = http::Request::post(format!("https://peer{path}"));
        let request = request.header(CLIENT_HEADER, client.to_string()).body(());
        let request = request.map_err(io::Error::other)?;

        let mut requests = self.requests.clone().ready().await.map_err(io::Error::other)?;
        let (response, output) = requests.send_request(request, false).map_err(io::Error::other)?;
        let input = response.await.map_err(io::Error::other)?.into_body();
        Ok(Box::new(ByteStream { input, unread: Bytes::new(), output }))
    }
}

/// The end that takes streams. They move only while [`Acceptor::accept`] is awaited.
pub(crate) struct Acceptor(h2::server::Connection<Box<dyn Stream>, Bytes>);

impl Acceptor {
    pub async fn start(connection: Box<dyn Stream>) -> io::Result<Self> {
        let mut builder = h2::server::Builder::new();
        builder
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_pending_accept_reset_streams(RESETS_MAX)
            .max_local_error_reset_streams(None);
        builder.handshake(connection).await.map(Self).map_err(io::Error::other)
    }

    /// `None` once the connection has ended. Safe to drop.
    pub async fn accept(&mut self) -> io::Result<Option<Tunnel>> {
        while let Some(accepted) = self.0.accept().await {
            let (request, mut respond) = accepted.map_err(io::Error::other)?;
            // A stream that is dropped here is reset.
            if let Some(service) = service_of(&request)
                && let Ok(output) = respond.send_response(http::Response::new(()), false)
            {
                let stream =
                    ByteStream { input: request.into_body(), unread: Bytes::new(), output };
                return Ok(Some(Tunnel { service, stream: Box::new(stream) }));
            }
        }
        Ok(None)
    }
}

fn service_of(request: &http::Request<RecvStream>) -> Option<Service> {
    let client: SocketAddr = request.headers().get(CLIENT_HEADER)?.to_str().ok()?.parse().ok()?;
    match request.uri().path() {
        REMOTING_PATH => Some(Service::Remoting(client)),
        GRPC_PATH => Some(Service::Grpc(client)),
        _ => None,
    }
}

struct ByteStream {
    input: RecvStream,
    /// What is left of the last frame.
    unread: Bytes,
    output: SendStream<Bytes>,
}

fn broken(cause: h2::Error) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, cause)
}

impl AsyncRead for ByteStream {
    /// Takes all frames that have arrived, as a socket would, so that requests are handled together.
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut count = 0;
        while buffer.remaining() > 0 {
            if self.unread.is_empty() {
                match self.input.poll_data(context) {
                    Poll::Ready(Some(Ok(bytes))) => self.unread = bytes,
                    Poll::Ready(Some(Err(cause))) if count == 0 => {
                        return Poll::Ready(Err(broken(cause)));
                    }
                    Poll::Pending if count == 0 => return Poll::Pending,
                    _ => break,
                }
            }
            let size = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..size]);
            self.unread.advance(size);
            count += size;
        }
        Poll::Ready(self.input.flow_control().release_capacity(count).map_err(broken))
    }
}

impl AsyncWrite for ByteStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let wanted: usize = slices.iter().map(|slice| slice.len()).sum();
        if wanted == 0 {
            return Poll::Ready(Ok(0));
        }
        self.output.reserve_capacity(wanted);
        while self.output.capacity() == 0 {
            let granted =
                ready!(self.output.poll_capacity(context)).ok_or(io::ErrorKind::BrokenPipe)?;
            granted.map_err(broken)?;
        }
        let size = wanted.min(self.output.capacity());
        let mut bytes = Vec::with_capacity(size);
        for slice in slices {
            bytes.extend_from_slice(&slice[..slice.len().min(size - bytes.len())]);
        }
        self.output.send_data(bytes.into(), false).map_err(broken)?;
        Poll::Ready(Ok(size))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.output.send_data(Bytes::new(), true).map_err(broken))
    }
}
