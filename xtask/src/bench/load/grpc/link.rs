//! Just enough HTTP/2 to make gRPC calls. A library's client takes as much CPU as the server does,
//! and would be what the benchmark measures.
//!
//! It reads no response headers: a call ends with its stream, and has failed if that had no message.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, BytesMut};
use futures_util::future::try_join;
use kerolox_grpc::CLIENT_ID;
use kerolox_grpc::schema::{Request, Response, TelemetryCommand};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, oneshot};

use super::{METADATA, expect_ok};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// What each side may send before it hears from the other, and what we then allow.
const FIRST_WINDOW: usize = 65_535;
const WINDOW: u32 = 1 << 30;

/// The first stream carries the telemetry, and stays open.
const TELEMETRY: u32 = 1;

/// The first index in HPACK's table of the headers that a connection has sent.
const FIRST_INDEX: usize = 62;

#[derive(Clone)]
pub struct Link(Rc<Shared>);

struct Shared {
    state: RefCell<State>,
    has_output: Notify,
    has_window: Notify,
}

struct State {
    /// What every call has. The first sends them, and the others refer to that.
    headers: Vec<(&'static str, String)>,
    output: Vec<u8>,
    next_stream: u32,
    /// What we may still send, and what we have read and not yet made room for again.
    window: usize,
    taken: u32,
    calls: HashMap<u32, (BytesMut, oneshot::Sender<BytesMut>)>,
    failure: Option<String>,
}

impl Link {
    /// Connects, and has the client's settings answered. It must run in a `LocalSet`.
    pub async fn open(server: SocketAddr, id: String, settings: &TelemetryCommand) -> Result<Self> {
        let socket = TcpStream::connect(server).await?;
        socket.set_nodelay(true)?;
        let mut headers = vec![(":authority", server.to_string()), (CLIENT_ID, id)];
        let grpc = [("content-type", "application/grpc"), ("te", "trailers")];
        headers.extend(grpc.into_iter().chain(METADATA).map(|(name, value)| (name, value.into())));

        let mut output = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
        put_frame(&mut output, SETTINGS, 0, 0, |out| {
            out.extend([&[0, 4][..], &WINDOW.to_be_bytes()].concat())
        });
        put_frame(&mut output, WINDOW_UPDATE, 0, 0, |out| out.put_u32(WINDOW));
        let (calls, window) = (HashMap::new(), FIRST_WINDOW);
        let state = State {
            headers,
            output,
            next_stream: TELEMETRY,
            window,
            taken: 0,
            calls,
            failure: None,
        };
        let (has_output, has_window) = (Notify::new(), Notify::new());
        let link = Self(Rc::new(Shared { state: state.into(), has_output, has_window }));
        tokio::task::spawn_local(link.clone().drive(socket));
        expect_ok(link.call(settings).await?[0].status())?;
        Ok(link)
    }

    /// Gives the responses, of which there is at least one.
    pub async fn call<R: Request>(&self, request: &R) -> Result<Vec<R::Response>> {
        let (size, state) = (5 + request.encoded_len(), &self.0.state);
        while state.borrow().window < size && state.borrow().failure.is_none() {
            self.0.has_window.notified().await;
        }
        let answer = state.borrow_mut().begin(request, size);
        self.0.has_output.notify_one();
        let mut bytes =
            answer.await.with_context(|| format!("{:?}", state.borrow().failure))?.freeze();

        let mut responses = Vec::new();
        while bytes.try_get_u8().is_ok() {
            let length = bytes.try_get_u32()? as usize;
            ensure!(length <= bytes.len(), "a response to {} is cut short", R::PATH);
            responses.push(R::Response::decode(bytes.split_to(length))?);
        }
        ensure!(!responses.is_empty(), "{} ended with an error of gRPC's own", R::PATH);
        Ok(responses)
    }

    async fn drive(self, mut socket: TcpStream) {
        let (Shared { state, has_output, has_window }, (mut reader, mut writer)) =
            (&*self.0, socket.split());
        let read = async {
            let mut input = BytesMut::new();
            loop {
                input.reserve(256 << 10);
                ensure!(reader.read_buf(&mut input).await? > 0, "the server closed the connection");
                state.borrow_mut().take_frames(&mut input)?;
                has_output.notify_one();
                has_window.notify_waiters();
            }
        };
        let write = async {
            let mut output = Vec::new();
            loop {
                has_output.notified().await;
                std::mem::swap(&mut output, &mut state.borrow_mut().output);
                writer.write_all(&output).await?;
                output.clear();
            }
        };
        let ended: Result<((), ())> = try_join(read, write).await;
        let state = &mut *state.borrow_mut();
        state.failure = ended.err().map(|cause| format!("{cause:#}"));
        state.calls.clear();
        has_window.notify_waiters();
    }
}

impl State {
    fn begin<R: Request>(&mut self, request: &R, size: usize) -> oneshot::Receiver<BytesMut> {
        let (stream, (sender, answer)) = (self.next_stream, oneshot::channel());
        if self.failure.is_some() {
            return answer;
        }
        (self.next_stream, self.window) = (stream + 2, self.window - size);
        self.calls.insert(stream, (BytesMut::new(), sender));
        put_frame(&mut self.output, HEADERS, END_HEADERS, stream, |out| {
            // POST, http, and a path that is not kept in the table.
            out.extend([0x83, 0x86, 0x04]);
            put_text(out, R::PATH);
            for (at, (name, value)) in self.headers.iter().enumerate() {
                match stream {
                    TELEMETRY => put_header(out, 0x40, name, value),
                    _ => out.push(0x80 | (FIRST_INDEX + self.headers.len() - 1 - at) as u8),
                }
            }
            if stream != TELEMETRY {
                put_header(out, 0, "grpc-timeout", "30000000u");
            }
            out.push(0);
            put_text(out, "x-mq-request-id");
            write!(out, "\x24{stream:036}").expect("a vector takes any write");
        });
        let flags = if stream == TELEMETRY { 0 } else { END_STREAM };
        put_frame(&mut self.output, DATA, flags, stream, |out| {
            out.put_u8(0);
            out.put_u32(size as u32 - 5);
            request.encode_raw(out);
        });
        answer
    }

    fn take_frames(&mut self, input: &mut BytesMut) -> Result<()> {
        while let Some(mut head) = input.get(..9) {
            let (length, kind, flags) = (head.get_uint(3) as usize, head.get_u8(), head.get_u8());
            let Some(payload) = input.get(9..9 + length) else { break };
            self.take_frame(kind, flags, head.get_u32(), payload)?;
            input.advance(9 + length);
        }
        if self.taken > WINDOW / 2 {
            let taken = std::mem::take(&mut self.taken);
            put_frame(&mut self.output, WINDOW_UPDATE, 0, 0, |out| out.put_u32(taken));
        }
        Ok(())
    }

    fn take_frame(&mut self, kind: u8, flags: u8, stream: u32, mut payload: &[u8]) -> Result<()> {
        match kind {
            DATA => {
                self.taken += payload.len() as u32;
                self.calls.entry(stream).and_modify(|(bytes, _)| bytes.extend_from_slice(payload));
            }
            SETTINGS if flags & ACK == 0 => put_frame(&mut self.output, SETTINGS, ACK, 0, |_| {}),
            PING if flags & ACK == 0 => {
                put_frame(&mut self.output, PING, ACK, 0, |out| out.extend_from_slice(payload));
            }
            WINDOW_UPDATE if stream == 0 => self.window += payload.try_get_u32()? as usize,
            GO_AWAY => bail!("the server sent GOAWAY {payload:?}"),
            RESET if self.calls.contains_key(&stream) => {
                bail!("the server reset a call: {payload:?}")
            }
            _ => {}
        }
        let ends = matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0;
        if (ends || (kind, stream) == (DATA, TELEMETRY))
            && let Some((bytes, sender)) = self.calls.remove(&stream)
        {
            // Its caller is gone only if the run has failed.
            let _ = sender.send(bytes);
        }
        Ok(())
    }
}

fn put_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0, 0, 0, kind, flags]);
    out.put_u32(stream);
    fill(out);
    let length = out.len() - start - 9;
    assert!(length <= 16_384, "a request must fit one frame");
    (&mut out[start..]).put_uint(length as u64, 3);
}

/// `manner` says whether the header is kept in the table.
fn put_header(out: &mut Vec<u8>, manner: u8, name: &str, value: &str) {
    out.push(manner);
    put_text(out, name);
    put_text(out, value);
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    assert!(text.len() < 127, "a longer text has a length of several bytes");
    out.push(text.len() as u8);
    out.extend_from_slice(text.as_bytes());
}
