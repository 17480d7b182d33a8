//! The Kerolox nodes of one broker name, as real processes that can be killed, paused and cut off.
//!
//! Node N has the loopback address `127.x.y.N`, and all nodes use the same ports. Nodes dial their
//! peers from their own addresses, so a forwarder in front of each peer port knows both ends of a
//! connection. Data and logs end as those of a [`Server`](super::Server) do.

mod forwarder;
mod operator;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

pub use self::forwarder::Cut;
use self::forwarder::{Forwarder, Network};
use super::{Kerolox, PATIENCE, Site};
use crate::process::Process;
use crate::wait;

pub type NodeId = u8;

/// Three to start with, and two replacements.
const NODE_ID_MAX: NodeId = 5;

const SECRET: (&str, &str) = ("KEROLOX_CLUSTER_SECRET", "the secret of a test cluster");

/// The first segment of every log.
const FIRST_SEGMENT: &str = "00000000000000000000.log";

#[derive(Clone)]
pub struct Settings {
    pub kerolox: Kerolox,
    /// These nodes start with another binary. The operator's commands never do.
    pub node_binaries: BTreeMap<NodeId, PathBuf>,
    /// The broker name.
    pub name: &'static str,
    /// With any, the nodes are `kerolox broker`. Otherwise each is `kerolox serve`.
    pub name_servers: Vec<SocketAddr>,
    /// Peers reach each other through forwarders, so that a node can be cut off.
    pub can_cut: bool,
    /// Every node advertises one load balancer.
    pub is_balanced: bool,
}

impl Settings {
    pub fn new(kerolox: Kerolox) -> Self {
        Self {
            kerolox,
            node_binaries: BTreeMap::new(),
            name: "broker-a",
            name_servers: Vec::new(),
            can_cut: false,
            is_balanced: false,
        }
    }
}

pub struct Group {
    pub settings: Settings,
    /// Empty for a plain server, which gets no replication flags.
    members: BTreeSet<NodeId>,
    /// Declared before `site` to die before their data.
    running: BTreeMap<NodeId, Process>,
    /// Running, but paused or on their way out.
    absent: BTreeSet<NodeId>,
    subnet: [u8; 2],
    network: Network,
    peer_forwarders: BTreeMap<NodeId, Forwarder>,
    balancer: Option<Forwarder>,
    site: Site,
}

impl Group {
    /// Starts nodes 1 to `count`, and returns once they have a leader.
    pub fn start(settings: Settings, count: NodeId) -> Result<Self> {
        let mut group = Self::new(settings)?;
        group.members.extend(1..=count);
        (1..=count).try_for_each(|id| group.start_node(id))?;
        group.await_whole().with_context(|| format!("see {}", group.logs().display()))?;
        Ok(group)
    }

    /// Starts node 1 as a server that knows nothing of replication.
    pub fn start_plain(settings: Settings) -> Result<Self> {
        Self::start_on(settings, |_| Ok(()))
    }

    /// The same, on the data that `prepare` puts into its directory.
    pub fn start_on(settings: Settings, prepare: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        let mut group = Self::new(settings)?;
        prepare(&group.data(1))?;
        group.start_node(1)?;
        Ok(group)
    }

    fn new(settings: Settings) -> Result<Self> {
        let mut group = Self {
            settings,
            members: BTreeSet::new(),
            running: BTreeMap::new(),
            absent: BTreeSet::new(),
            subnet: [fastrand::u8(1..255), fastrand::u8(..)],
            network: Network::default(),
            peer_forwarders: BTreeMap::new(),
            balancer: None,
            site: Site::new()?,
        };
        for id in (1..=NODE_ID_MAX).filter(|_| group.settings.can_cut) {
            let target = vec![group.on(id, group.site.ports.peer())];
            let forwarder = Forwarder::start(group.host(id), target, group.network.clone())?;
            group.peer_forwarders.insert(id, forwarder);
        }
        if group.settings.is_balanced {
            let targets = (1..=NODE_ID_MAX).map(|id| group.broker(id)).collect();
            let host = group.host(NODE_ID_MAX + 1);
            group.balancer = Some(Forwarder::start(host, targets, Network::default())?);
        }
        Ok(group)
    }

    /// Restarts a plain server as a group of one.
    pub fn make_replicated(&mut self) -> Result<()> {
        self.begin_stop(1)?;
        self.await_exit(1)?;
        self.start_newcomer(1)?;
        self.await_whole().map(drop)
    }

    /// Starts a node on whatever data it has, and returns once it listens.
    pub fn start_node(&mut self, id: NodeId) -> Result<()> {
        assert!(!self.running.contains_key(&id), "node {id} is still running");
        let (settings, ports) = (&self.settings, self.site.ports);
        let port = |address: SocketAddr| address.port().to_string();
        let binary = settings.node_binaries.get(&id).unwrap_or(&settings.kerolox.binary);
        let mut command = Command::new(binary);
        match &settings.name_servers[..] {
            [] => command.args(["serve", "--nameserver-port", &port(ports.nameserver())]),
            given => command.args(["broker", "-n", &address_list(given)]),
        };
        command
            .args(["--bind", &self.host(id).to_string(), "--broker-name", settings.name])
            .args(["--grpc-port", &port(ports.grpc()), "--http-port=0"])
            .args(["--broker-port", &port(ports.broker()), "--data-dir"])
            .arg(self.data(id))
            .args(&settings.kerolox.arguments);
        if !self.members.is_empty() {
            let peers = Vec::from_iter(self.members.iter().map(|&id| self.peer_entry(id)));
            command.env(SECRET.0, SECRET.1);
            command.args(["--node-id", &id.to_string(), "--peers", &peers.join(",")]);
            if settings.can_cut {
                command.args(["--peer-port", &port(ports.peer())]);
            }
        }
        if settings.is_balanced {
            command.args(["--advertise", &self.advertised(id).to_string()]);
        }
        let process = Process::spawn_until(&mut command, &self.log(id), "ready", PATIENCE)
            .with_context(|| format!("starting node {id}"))?;
        self.running.insert(id, process);
        Ok(())
    }

    pub fn kill(&mut self, id: NodeId) {
        self.running.remove(&id);
        self.absent.remove(&id);
    }

    /// Kills a node and deletes its data.
    pub fn lose_disk(&mut self, id: NodeId) -> Result<()> {
        self.kill(id);
        Ok(fs::remove_dir_all(self.data(id))?)
    }

    pub fn pause(&mut self, id: NodeId) -> Result<()> {
        self.absent.insert(id);
        self.process(id).pause()
    }

    pub fn resume(&mut self, id: NodeId) -> Result<()> {
        self.absent.remove(&id);
        self.process(id).signal(Signal::CONT)
    }

    /// Sends SIGTERM. A second call cuts the forwarding short.
    pub fn begin_stop(&mut self, id: NodeId) -> Result<()> {
        self.absent.insert(id);
        self.process(id).signal(Signal::TERM)
    }

    /// The node has to exit with success.
    pub fn await_exit(&mut self, id: NodeId) -> Result<()> {
        self.absent.remove(&id);
        let status = self.running.remove(&id).context("it was not running")?.wait(PATIENCE)?;
        ensure!(status.success(), "node {id} answered SIGTERM with {status}");
        Ok(())
    }

    /// Parts a node from its peers, or with `None` joins it again. Clients still reach it.
    pub fn cut(&self, id: NodeId, cut: Option<Cut>) {
        assert!(self.settings.can_cut, "this group has no forwarders");
        self.network.set(self.host(id), cut);
    }

    pub fn members(&self) -> Vec<NodeId> {
        self.members.iter().copied().collect()
    }

    /// The two members of three that are not this one.
    pub fn others(&self, id: NodeId) -> [NodeId; 2] {
        let others = Vec::from_iter(self.members.iter().copied().filter(|&other| other != id));
        others.try_into().expect("the group has three members")
    }

    /// The nodes that run, and are neither paused, stopping nor cut off.
    fn healthy(&self) -> Vec<NodeId> {
        let is_healthy = |&id: &NodeId| {
            !self.absent.contains(&id) && self.network.cut_of(self.host(id)).is_none()
        };
        self.running.keys().copied().filter(is_healthy).collect()
    }

    pub fn process(&self, id: NodeId) -> &Process {
        &self.running[&id]
    }

    /// Where a node listens for clients.
    pub fn broker(&self, id: NodeId) -> SocketAddr {
        self.on(id, self.site.ports.broker())
    }

    /// What clients are given: the name servers that the nodes register with, or those of nodes 1 to 3.
    pub fn name_servers(&self) -> Vec<SocketAddr> {
        match &self.settings.name_servers[..] {
            [] => (1..=3).map(|id| self.name_server(id)).collect(),
            given => given.to_vec(),
        }
    }

    /// What gRPC clients are given: the port of each node that runs.
    pub fn grpc_ports(&self) -> Vec<SocketAddr> {
        self.running.keys().map(|&id| self.on(id, self.site.ports.grpc())).collect()
    }

    pub fn name_server(&self, id: NodeId) -> SocketAddr {
        self.on(id, self.site.ports.nameserver())
    }

    fn advertised(&self, id: NodeId) -> SocketAddr {
        self.balancer.as_ref().map_or(self.broker(id), |balancer| balancer.address)
    }

    fn peer_entry(&self, id: NodeId) -> String {
        let forwarded = self.peer_forwarders.get(&id).map(|forwarder| forwarder.address);
        format!("{id}={}", forwarded.unwrap_or(self.on(id, self.site.ports.peer())))
    }

    fn host(&self, id: NodeId) -> IpAddr {
        Ipv4Addr::new(127, self.subnet[0], self.subnet[1], id).into()
    }

    /// The same port, on a node's own address.
    fn on(&self, id: NodeId, address: SocketAddr) -> SocketAddr {
        (self.host(id), address.port()).into()
    }

    fn data(&self, id: NodeId) -> PathBuf {
        self.site.data.path().join(format!("node-{id}"))
    }

    /// Where a node's segments are.
    pub fn store(&self, id: NodeId) -> PathBuf {
        self.data(id).join("broker")
    }

    /// Waits until retention has deleted the start of a node's log, so that it can bring no empty
    /// node up to date without a snapshot.
    pub fn await_trimmed(&self, id: NodeId) -> Result<()> {
        wait::until("retention has deleted the first segment", || {
            let names = self.segments(id)?;
            ensure!(names.first().is_some_and(|first| first != FIRST_SEGMENT), "{names:?}");
            Ok(())
        })
    }

    /// The names of a node's segments, which sort by position.
    pub fn segments(&self, id: NodeId) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.store(id))? {
            names.extend(entry?.file_name().into_string().ok().filter(|n| n.ends_with(".log")));
        }
        names.sort();
        Ok(names)
    }

    fn log(&self, id: NodeId) -> PathBuf {
        self.site.logs.join(format!("node-{id}.log"))
    }

    pub fn logs(&self) -> &Path {
        &self.site.logs
    }

    /// Kills the nodes, and deletes their logs unless one of them has panicked.
    pub fn finish(mut self) -> Result<()> {
        self.running.clear();
        for log in (1..=NODE_ID_MAX).map(|id| self.log(id)).filter(|log| log.exists()) {
            let has_panicked = String::from_utf8_lossy(&fs::read(&log)?).contains("panicked");
            ensure!(!has_panicked, "a node panicked; see {}", log.display());
        }
        Ok(fs::remove_dir_all(self.logs())?)
    }
}

/// As `NAMESRV_ADDR` has them.
pub fn address_list(addresses: &[SocketAddr]) -> String {
    Vec::from_iter(addresses.iter().map(SocketAddr::to_string)).join(";")
}
