//! What an operator does with `kerolox`, and waits for the group to settle.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Group, NodeId, SECRET};
use crate::{process, wait, wire};

/// A follower within so many entries of a leader under load has caught up.
const LAG_MAX: u64 = 8;

#[derive(Debug, Deserialize)]
pub struct Status {
    pub leader: Option<NodeId>,
    pub term: u64,
    pub nodes: Vec<Member>,
    /// Missing if `--binary` is the first release.
    #[serde(default)]
    pub is_upgrade_unfinished: bool,
}

#[derive(Debug, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub release: Option<String>,
    role: String,
    is_reachable: bool,
    entries_behind: Option<u64>,
}

impl Group {
    /// Runs `kerolox cluster` against some healthy member.
    pub fn operate(&self, arguments: &[&str]) -> Result<String> {
        let asked = *self.healthy().first().context("no member is left to ask")?;
        let mut command = Command::new(&self.settings.kerolox.binary);
        command.env(SECRET.0, SECRET.1).arg("cluster").args(arguments);
        command.arg("--peer").arg(self.on(asked, self.site.ports.peer()).to_string());
        process::output(&mut command).with_context(|| format!("`kerolox cluster` {arguments:?}"))
    }

    /// Runs a command that finds the brokers through a name server, such as `kerolox retention`.
    pub fn administer(&self, arguments: &[&str]) -> Result<String> {
        let name_server = *self.reachable_name_servers().first().context("no name server runs")?;
        let mut command = Command::new(&self.settings.kerolox.binary);
        command.args(arguments).args(["--name-server", &name_server.to_string()]);
        process::output(&mut command).with_context(|| format!("`kerolox` {arguments:?}"))
    }

    fn reachable_name_servers(&self) -> Vec<SocketAddr> {
        match &self.settings.name_servers[..] {
            [] => self.healthy().into_iter().map(|id| self.name_server(id)).collect(),
            given => given.to_vec(),
        }
    }

    pub fn status(&self) -> Result<Status> {
        Ok(serde_json::from_str(&self.operate(&["status", "--json"])?)?)
    }

    /// Starts a node, empty. It is no member until it is [admitted](Self::admit).
    pub fn start_newcomer(&mut self, id: NodeId) -> Result<()> {
        self.members.insert(id);
        self.start_node(id)
    }

    /// Returns once it has caught up and votes.
    pub fn admit(&self, id: NodeId) -> Result<()> {
        self.operate(&["add", &self.peer_entry(id)]).map(drop)
    }

    pub fn remove(&mut self, id: NodeId) -> Result<()> {
        self.members.remove(&id);
        self.operate(&["remove", &id.to_string()]).map(drop)
    }

    pub fn finalize(&self) -> Result<()> {
        self.operate(&["finalize", "--yes"]).map(drop)
    }

    /// Returns once routes name it.
    pub fn transfer(&self, id: NodeId) -> Result<()> {
        if self.await_leader()? != id {
            self.operate(&["transfer", &id.to_string()])?;
        }
        wait::until(&format!("node {id} leads"), || {
            let leader = self.leader()?;
            ensure!(leader == id, "node {leader} does");
            Ok(())
        })
    }

    /// The healthy node that every name server within reach gives as broker id 0.
    pub fn routed_leader(&self) -> Result<NodeId> {
        let healthy = self.healthy();
        let name_servers = self.reachable_name_servers();
        let masters = name_servers.iter().map(|&one| wire::master(one, self.settings.name));
        let masters = masters.collect::<Result<Vec<_>>>()?;
        let is_named = |id: &NodeId| masters.iter().all(|&one| one == self.advertised(*id));
        healthy.into_iter().find(is_named).with_context(|| format!("routes name {masters:?}"))
    }

    /// The leader, if it is healthy and both the routes and `kerolox cluster status` name it.
    pub fn leader(&self) -> Result<NodeId> {
        let routed = self.routed_leader()?;
        let leader = self.status()?.leader.context("the status names no leader")?;
        ensure!(self.healthy().contains(&leader), "the status still names node {leader}");
        let agree = self.advertised(leader) == self.advertised(routed);
        ensure!(agree, "node {leader} leads, but routes name node {routed}");
        Ok(leader)
    }

    pub fn await_leader(&self) -> Result<NodeId> {
        wait::until("a healthy node leads, and routes name it", || self.leader())
    }

    /// Waits until every member votes and has caught up, and returns the leader.
    pub fn await_whole(&self) -> Result<NodeId> {
        wait::until("every member has caught up", || {
            let (leader, status) = (self.leader()?, self.status()?);
            let mut listed = Vec::from_iter(status.nodes.iter().map(|node| node.id));
            listed.sort_unstable();
            let is_well = |node: &Member| {
                let is_near = node.entries_behind.is_some_and(|behind| behind <= LAG_MAX);
                is_near && node.is_reachable && node.role != "learner"
            };
            ensure!(listed == self.members() && status.nodes.iter().all(is_well), "{status:?}");
            Ok(leader)
        })
    }
}
