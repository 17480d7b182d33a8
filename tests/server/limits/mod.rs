//! Limits, and peers that misbehave, with the server under a cap on its memory.
//!
//! Each test ends by showing that a well-behaved client is still served.

mod access;
mod crowds;
mod descriptors;
mod floods;
mod grpc;
mod requests;
mod slow_peers;
mod waits;

use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use kerolox_message::Properties;
use kerolox_message::batch::Entry;
use kerolox_remoting::Frame;
use serde_json::json;
use tempfile::{NamedTempFile, TempDir};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

const MIB: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Caps {
    /// `RLIMIT_DATA`: all that is mapped for writing, touched or not. Past it, the server aborts.
    memory_mib: usize,
    descriptors: usize,
}

const USUAL: Caps = Caps { memory_mib: 768, descriptors: 1024 };

/// Derefs to the server.
struct Capped {
    server: Server,
    log: NamedTempFile,
    /// It connected before anybody else, and has made topic `t`.
    client: Client,
}

impl Deref for Capped {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Capped {
    async fn start(caps: Caps, flags: &[&str]) -> Self {
        Self::start_in(Arc::new(TempDir::new().unwrap()), caps, flags).await
    }

    async fn start_in(data: Arc<TempDir>, caps: Caps, flags: &[&str]) -> Self {
        let (server, log) = spawn_capped(data, caps, flags);

        let client = server.connect().await;
        client.ok(put_topic("t")).await;
        Self { server, log, client }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Sends a message and reads it back.
    async fn carries_on(&self) {
        let sent = self.client.ok(send("calm", "carry on")).await;
        let offset = sent.fields.get("queueOffset").unwrap().parse().unwrap();
        assert_eq!(bodies(&self.client.ok(pull("calm", offset, "*")).await), ["carry on"]);
    }

    /// Checks that a request is served with `limit`, and with one more refused in these words.
    async fn holds(&self, limit: usize, words: &str, request: impl Fn(usize) -> Frame) {
        let refusal = self.client.call(request(limit + 1)).await;
        assert!(refusal.code != 0 && refusal.remark.contains(words), "{}", refusal.remark);
        self.client.ok(request(limit)).await;
    }
}

/// Gives the server and its log.
fn spawn_capped(data: Arc<TempDir>, caps: Caps, flags: &[&str]) -> (Server, NamedTempFile) {
    let (plain, log) = (serve(data.path(), flags), NamedTempFile::new().unwrap());
    let (kib, descriptors) = (caps.memory_mib << 10, caps.descriptors);
    let script = format!("ulimit -d {kib} && ulimit -n {descriptors} && exec \"$@\"");
    let mut command = Command::new("sh");
    command.args(["-c", &script, "sh"]).arg(plain.get_program()).args(plain.get_args());
    // Each thread has a stack and a heap of its own, so the caps are for two.
    command.envs([("TOKIO_WORKER_THREADS", "2"), ("RUST_LOG", "warn"), CLUSTER_SECRET]);
    command.env_remove("NAMESRV_ADDR").stderr(log.reopen().unwrap());
    (Server::spawn(command, data), log)
}

impl Drop for Capped {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprint!("the server logged:\n{}", self.log());
        }
    }
}

/// Makes many requests, hundreds at a time. Each must succeed.
async fn all_ok(client: &Client, requests: impl Iterator<Item = Frame>) {
    stream::iter(requests).for_each_concurrent(256, async |it| drop(client.ok(it).await)).await;
}

fn encode(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes).unwrap();
    bytes
}

/// A connection that has sent these bytes, or as many as the server took before it closed it.
async fn having_sent(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    let _ = socket.write_all(bytes).await;
    socket
}

/// Reads no further than that.
async fn first_answer(socket: &mut (impl AsyncRead + Unpin)) -> Frame {
    let length = tokio::time::timeout(PATIENCE, socket.read_u32()).await.unwrap().unwrap();
    let mut frame = [&length.to_be_bytes()[..], &vec![0; length as usize]].concat();
    socket.read_exact(&mut frame[4..]).await.unwrap();
    Frame::decode(&mut frame[..].into()).unwrap().unwrap()
}

fn batch(count: usize, body: &[u8], properties: &str) -> Frame {
    let mut entry = Vec::new();
    Entry { flag: 0, body, properties: Properties(properties) }.write(&mut entry);
    Frame { code: 320, ..send("t", entry.repeat(count)) }
}

fn pop(count: usize) -> Frame {
    let names = [("consumerGroup", "g"), ("topic", "t"), ("queueId", "0"), ("initMode", "0")];
    let numbers = [("maxMsgNums", &*count.to_string()), ("invisibleTime", "3600000")];
    with(request(200_050, &names), &numbers)
}

/// Of a member of `group` that subscribes to so many topics.
fn heartbeat(group: &str, topics: usize, tags: &str) -> Frame {
    let subscription = |number| json!({"topic": format!("t{number:03}"), "subString": tags});
    let subscriptions = Vec::from_iter((0..topics).map(subscription));
    let consumer = json!({"groupName": group, "subscriptionDataSet": subscriptions});
    request(34, &[]).with_json(&json!({"clientID": "c", "consumerDataSet": [consumer]}))
}

fn with_queues(topic: &str, count: usize) -> Frame {
    let count = &*count.to_string();
    with(put_topic(topic), &[("readQueueNums", count), ("writeQueueNums", count)])
}
