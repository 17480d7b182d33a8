//! Push consumers that have nothing to do. Each has a TLS connection, a telemetry stream and a
//! parked receive, and sends its heartbeats.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kerolox_grpc::client::{Client, ask};
use kerolox_grpc::schema::Code;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;

use super::receiver::{heartbeat, push};
use super::{METADATA, expect_ok, runtime};
use crate::bench::load::TOPIC;
use crate::bench::load::tls::SERVER_NAME;

const GROUP: &str = "crowd";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Crowd {
    members: JoinSet<Result<()>>,
    runtime: Runtime,
    received: Arc<AtomicUsize>,
}

impl Crowd {
    pub fn gather(server: SocketAddr, trust: Arc<ClientConfig>, count: usize) -> Result<Self> {
        let tls = TlsConnector::from(trust);
        let (runtime, mut members, received) = (runtime()?, JoinSet::new(), Arc::default());
        runtime.block_on(async {
            for number in 0..count {
                let socket = TcpStream::connect(server).await?;
                socket.set_nodelay(true)?;
                let secured = tls.connect(SERVER_NAME.try_into()?, socket).await?;
                let client = Client::over(secured, &format!("member@{number}")).await?;
                let client = introduce(client).await?;
                members.spawn(beat(client.clone()));
                members.spawn(consume(client, Arc::clone(&received)));
            }
            anyhow::Ok(())
        })?;
        Ok(Self { members, runtime, received })
    }

    /// Lets the members run for this long.
    pub fn run(&mut self, time: Duration) -> Result<()> {
        match self.runtime.block_on(async { timeout(time, self.members.join_next()).await }) {
            Ok(ended) => bail!("a member has ended: {ended:?}"),
            Err(_) => Ok(()),
        }
    }

    /// How many messages they have received and acknowledged.
    pub fn received(&self) -> usize {
        self.received.load(Relaxed)
    }
}

/// Sends a client's settings, and keeps its telemetry stream open.
async fn introduce(mut client: Client) -> Result<Client> {
    for (key, value) in METADATA {
        client.metadata.insert(key, value.parse()?);
    }
    let mut telemetry = stamped(&client).telemetry(ask::consumer(GROUP, TOPIC)).await?;
    expect_ok(telemetry.message().await?.context("no settings came back")?.status.as_ref())?;
    tokio::spawn(async move { while let Ok(Some(_)) = telemetry.message().await {} });
    Ok(client)
}

/// The client, for one call with a request id of its own.
fn stamped(client: &Client) -> Client {
    let (mut client, id) = (client.clone(), format!("{:036x}", fastrand::u128(..)));
    client.metadata.insert("x-mq-request-id", id.parse().expect("hex is legal metadata"));
    client
}

async fn beat(client: Client) -> Result<()> {
    loop {
        expect_ok(stamped(&client).call(heartbeat(GROUP)).await?.status.as_ref())?;
        sleep(HEARTBEAT_INTERVAL).await;
    }
}

async fn consume(client: Client, received: Arc<AtomicUsize>) -> Result<()> {
    loop {
        let answer = stamped(&client).receive(push(GROUP)).await?;
        if answer.status.code() != Code::MessageNotFound {
            expect_ok(Some(&answer.status))?;
            let acknowledgement = ask::acknowledge(GROUP, &answer.messages);
            expect_ok(stamped(&client).call(acknowledgement).await?.status.as_ref())?;
            received.fetch_add(answer.messages.len(), Relaxed);
        }
    }
}
