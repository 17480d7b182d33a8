//! `kerolox serve`: a name server and a broker in one process.

mod address;
mod flags;

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use kerolox_broker::topics::{Routes, TopicConfig};
use kerolox_broker::{Broker, SystemClock};
use kerolox_gateway::remoting;
use kerolox_nameserver::{LocalBroker, NameServer};
use kerolox_remoting::{Options, Server};
use kerolox_store::Directory;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use address::Advertised;
pub use flags::Flags;

/// For the name server and for the broker, each.
const CONNECTIONS_MAX: u64 = 100_000;

/// Connections that wait to be accepted, as when all clients come back after a restart.
const ACCEPT_BACKLOG: u32 = 4096;

pub async fn run(flags: Flags) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let disk = Directory::lock(&flags.data_dir.join("broker"))?;
    let (nameserver_listener, nameserver_address) =
        listen(flags.bind, flags.nameserver_port, "--nameserver-port")?;
    let (broker_listener, broker_address) = listen(flags.bind, flags.broker_port, "--broker-port")?;
    let (vip_listener, vip_address) = listen(flags.bind, flags.vip_port(), "--vip-port")?;
    let advertised = Advertised::new(flags.advertise.clone(), broker_address).await;
    let settings = flags.settings(advertised.store_host);

    let nameserver = NameServer::open(&flags.data_dir.join("nameserver"))?;
    let (cluster_name, broker_name) = (&settings.cluster_name, &settings.broker_name);
    let routes = nameserver.register_local(cluster_name, broker_name, &advertised.to_string());
    let summary = format!(
        "name server  {nameserver_address}\n\
         broker       {broker_address}  ({broker_name} of {cluster_name}, advertised as {advertised})\n\
         VIP port     {vip_address}\n\
         data         {}\n\
         ready",
        flags.data_dir.display()
    );
    let (clock, routes) = (Arc::new(SystemClock), Arc::new(LocalRoutes(routes)));
    let broker = Arc::new(Broker::open(Arc::new(disk), settings, clock, routes).await?);

    // Nothing is answered before this point, so no client is told that a stored topic is missing.
    let connections_max = connections_max();
    let options =
        Options { request_hooks: vec![Arc::new(remoting::LogRefusals)], ..Options::default() };
    let brokers_door = Server::new(options.clone(), connections_max);
    for listener in [broker_listener, vip_listener] {
        let broker = broker.clone();
        brokers_door
            .listen(listener, move |connection| remoting::session(broker.clone(), connection));
    }
    let nameservers_door = Server::new(options, connections_max);
    let sessions = nameserver.clone();
    nameservers_door.listen(nameserver_listener, move |connection| sessions.session(connection));
    // A server goes on without anyone to read this.
    let _ = writeln!(io::stdout(), "{summary}");

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = nameserver.expire_silent_brokers() => {}
    }
    info!("stopping once the work in hand is done");
    tokio::join!(brokers_door.stop(), nameservers_door.stop());
    Ok(broker.close().await?)
}

fn listen(ip: IpAddr, port: u16, flag: &str) -> Result<(TcpListener, SocketAddr)> {
    let address = SocketAddr::new(ip, port);
    let bind = || {
        let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(ACCEPT_BACKLOG)?;
        listener.local_addr().map(|address| (listener, address))
    };
    bind().with_context(|| format!("cannot listen on {address}; check --bind and {flag}"))
}

/// Takes all the file descriptors that the system allows, and keeps a third for the store.
fn connections_max() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the present limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 3).min(CONNECTIONS_MAX) as usize
}

/// Puts the broker's topics straight into the routes of this process's name server.
struct LocalRoutes(LocalBroker);

impl Routes for LocalRoutes {
    fn update(&self, topic: &str, config: Option<&TopicConfig>) {
        match config {
            Some(config) => self.0.put_topic(&remoting::topic_config(topic, config)),
            None => self.0.remove_topic(topic),
        }
    }
}
