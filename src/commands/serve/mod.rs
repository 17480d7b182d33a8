//! The commands that run servers: `serve` for a name server and a broker in one process, and
//! `nameserver` and `broker` for each alone.

mod address;
mod broker;
mod broker_flags;
mod grpc;
mod nameserver;
mod ports;
mod routes;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tracing::info;

use super::connection::interruption;
use broker::RunningBroker;
use broker_flags::BrokerFlags;
use nameserver::{NameServerFlags, ReadyNameServer};
use routes::Directory;

#[derive(Args)]
struct Common {
    /// Where messages and all other state are kept
    #[arg(long, value_name = "DIR", default_value = "kerolox-data")]
    data_dir: PathBuf,

    /// The address that every port listens on
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into(), help_heading = "Network")]
    bind: IpAddr,
}

#[derive(Args)]
pub struct Both {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    nameserver: NameServerFlags,
    #[command(flatten)]
    broker: BrokerFlags,
}

#[derive(Args)]
pub struct NameServerAlone {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    nameserver: NameServerFlags,
}

#[derive(Args)]
pub struct BrokerAlone {
    /// The name servers to register with, separated by `;`
    #[arg(short, long, value_name = "HOST:PORT", env = "NAMESRV_ADDR")]
    name_server: String,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub async fn both(Both { common, nameserver, broker }: Both) -> Result<()> {
    let stop = interruption()?;
    let nameserver = ReadyNameServer::open(&common, &nameserver)?;
    let directory = Directory::Local(nameserver.handle());
    let broker = RunningBroker::start(&common, &broker, directory).await?;
    // It answers only from here on, so no client is told that a stored topic is missing.
    announce(&common, &[&nameserver.summary(), broker.summary()]);
    let stop = async {
        stop.await;
        broker.stop().await
    };
    nameserver.serve_until(stop).await
}

pub async fn nameserver(NameServerAlone { common, nameserver }: NameServerAlone) -> Result<()> {
    let stop = interruption()?;
    let nameserver = ReadyNameServer::open(&common, &nameserver)?;
    announce(&common, &[&nameserver.summary()]);
    nameserver.serve_until(stop).await;
    info!("stopped");
    Ok(())
}

pub async fn broker(BrokerAlone { name_server, common, broker }: BrokerAlone) -> Result<()> {
    let stop = interruption()?;
    let broker = RunningBroker::start(&common, &broker, Directory::remote(&name_server)?).await?;
    announce(&common, &[broker.summary()]);
    stop.await;
    broker.stop().await
}

fn announce(common: &Common, parts: &[&str]) {
    // A server goes on without anyone to read this.
    let _ = writeln!(
        io::stdout(),
        "{}data         {}\nready",
        parts.concat(),
        common.data_dir.display()
    );
}
