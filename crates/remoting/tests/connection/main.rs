//! Connections and the server, driven from the other end of the wire.
//!
//! Tests of one connection run over a pipe in memory with time paused, so a timeout fires only
//! once nothing else can happen. Tests of the server use loopback sockets.

#![allow(clippy::unwrap_used)]

mod calls;
mod ending;
mod memory;
mod pools;
mod requests;
mod server;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use kerolox_remoting::{CallError, Connection, Frame, Options, Reply, Session};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

const PEER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));
const PIPE_BYTES: usize = 64 << 10;
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// A session that leaves each request for the test to answer.
struct Inbox(mpsc::UnboundedSender<(Frame, Reply)>);

impl Session for Inbox {
    async fn request(&mut self, request: Frame, reply: Reply) {
        let _ = self.0.send((request, reply));
    }
}

/// A session that answers each request with its own body.
struct Echo;

impl Session for Echo {
    async fn request(&mut self, request: Frame, reply: Reply) {
        reply.send(Ok(Frame::success().with_body(request.body)));
    }
}

/// The end of a connection that is under test.
struct End {
    connection: Connection,
    inbox: mpsc::UnboundedReceiver<(Frame, Reply)>,
    driver: JoinHandle<io::Result<()>>,
}

impl End {
    fn on(pipe: DuplexStream, options: Options) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        let (connection, driver) = drive(pipe, options, Inbox(sender));
        Self { connection, inbox, driver }
    }

    /// An end, and the bare wire that its peer would hold.
    fn with_wire(options: Options) -> (Self, Wire<DuplexStream>) {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        (Self::on(near, options), Wire::new(far))
    }

    fn pair(near_options: Options, far_options: Options) -> (Self, Self) {
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        (Self::on(near, near_options), Self::on(far, far_options))
    }

    fn call(&self, request: Frame, within: Duration) -> JoinHandle<Result<Frame, CallError>> {
        let connection = self.connection.clone();
        tokio::spawn(async move { connection.call(request, within).await })
    }

    async fn next(&mut self) -> (Frame, Reply) {
        self.inbox.recv().await.unwrap()
    }
}

fn drive(
    pipe: DuplexStream,
    options: Options,
    session: impl Session,
) -> (Connection, JoinHandle<io::Result<()>>) {
    let (connection, driver) = Connection::new(PEER, Arc::new(options));
    let (input, output) = tokio::io::split(pipe);
    (connection, tokio::spawn(driver.run(input, output, session)))
}

/// A peer that does only what the test says.
struct Wire<S> {
    stream: S,
    input: BytesMut,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    fn new(stream: S) -> Self {
        Self { stream, input: BytesMut::new() }
    }

    async fn send(&mut self, frame: &Frame) {
        self.stream.write_all(&encode(frame)).await.unwrap();
    }

    /// `None` once the connection has ended.
    async fn receive(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.input).unwrap() {
                return Some(frame);
            }
            let read = timeout(MINUTE, self.stream.read_buf(&mut self.input));
            if read.await.expect("a frame or the end is due").unwrap_or(0) == 0 {
                return None;
            }
        }
    }

    /// The `opaque` and the code of the next frame, which is a response.
    async fn answer(&mut self) -> (i32, i32) {
        let frame = self.receive().await.unwrap();
        assert!(frame.is_response());
        (frame.opaque, frame.code)
    }
}

fn request(opaque: i32) -> Frame {
    Frame { opaque, ..Frame::new(10) }
}

fn response_to(request: &Frame) -> Frame {
    Frame { opaque: request.opaque, flags: 1, ..Frame::success() }
}

fn encode(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes).unwrap();
    bytes
}

/// With time paused: whether `future` still waits once everything else has come to rest.
async fn is_stuck(future: impl Future) -> bool {
    timeout(SECOND, future).await.is_err()
}
