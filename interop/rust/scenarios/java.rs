//! The stock Java client in a process of its own: `peer/Peer.java`. All scenarios share it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::sync::LazyLock;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::fixture::CALL_TIMEOUT;

struct Peer {
    /// It ends when this program does, and with it its input.
    process: Child,
    commands: u64,
    awaited: HashMap<String, oneshot::Sender<String>>,
}

static PEER: LazyLock<Mutex<Peer>> = LazyLock::new(|| {
    let arguments = env::var("PEER_ARGUMENTS").expect("`cargo xtask interop` sets them");
    let mut java = Command::new("java");
    java.args(arguments.lines()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = java.spawn().expect("`java` is installed");
    let answers = BufReader::new(process.stdout.take().expect("it was piped"));
    thread::spawn(|| {
        for line in answers.lines().map_while(Result::ok) {
            let (id, answer) = line.split_once('\t').unwrap_or_default();
            if let Some(caller) = PEER.lock().awaited.remove(id) {
                let _ = caller.send(answer.into());
            }
        }
    });
    Mutex::new(Peer { process, commands: 0, awaited: HashMap::new() })
});

/// Runs a verb with its arguments, and returns the values of the answer.
pub async fn java<T: FromStr>(words: &[&str]) -> Result<Vec<T>> {
    let (caller, answer) = oneshot::channel();
    {
        let mut peer = PEER.lock();
        peer.commands += 1;
        let id = peer.commands.to_string();
        let line = format!("{id}\t{}\n", words.join("\t"));
        peer.awaited.insert(id, caller);
        peer.process.stdin.as_mut().context("it was piped")?.write_all(line.as_bytes())?;
    }
    let answer = timeout(3 * CALL_TIMEOUT, answer).await.context("Java gave no answer")??;
    let mut values = answer.split('\t');
    ensure!(values.next() == Some("ok"), "Java answered `{}` with {answer}", words[0]);
    values.map(|value| value.parse().map_err(|_| anyhow!("Java answered {value:?}"))).collect()
}

/// Runs a verb for its effect.
pub async fn tell_java(words: &[&str]) -> Result<()> {
    java::<String>(words).await.map(drop)
}

/// A Java push consumer.
pub struct JavaMember {
    pub id: String,
}

/// A message as a Java consumer saw it.
pub struct Seen {
    /// Since 1970.
    pub micros: u128,
    pub queue: u32,
    pub offset: u64,
    /// Id, tag, keys, flag, the property `name`, the compression and the body, joined by commas.
    pub contents: String,
}

impl FromStr for Seen {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.splitn(4, ',');
        let mut next = || parts.next().context("a part is missing");
        let (micros, queue, offset) = (next()?.parse()?, next()?.parse()?, next()?.parse()?);
        Ok(Self { micros, queue, offset, contents: next()?.into() })
    }
}

impl JavaMember {
    /// `mode` is `ordered` or `concurrent`.
    pub async fn join(topic: &str, group: &str, mode: &str, rule: &str) -> Result<Self> {
        let id = java(&["join", topic, group, mode, rule]).await?.pop();
        Ok(Self { id: id.context("Java gave no client id")? })
    }

    pub async fn received(&self) -> Result<Vec<Seen>> {
        java(&["received", &self.id]).await
    }

    pub async fn queues(&self) -> Result<Vec<u32>> {
        java(&["queues", &self.id]).await
    }

    pub async fn leave(&self) -> Result<()> {
        tell_java(&["leave", &self.id]).await
    }
}
