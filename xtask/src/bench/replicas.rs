//! Three replicas of either server, and the check that they acknowledge what two of them hold.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::process::Process;
use crate::server::group::{Group, NodeId, Settings};
use crate::server::{JavaGroup, Spec};
use crate::wire::{self, Call};

/// How long a send is given that must not be acknowledged.
const SILENCE: Duration = Duration::from_secs(2);

pub enum Replicas {
    Java(JavaGroup),
    /// With its leader.
    Kerolox(Box<Group>, NodeId),
}

impl Replicas {
    pub fn start(spec: Spec) -> Result<Self> {
        Ok(match spec {
            Spec::Java(java) => Self::Java(JavaGroup::start(java)?),
            Spec::Kerolox(kerolox) => {
                let group = Group::start(Settings::new(kerolox), 3)?;
                let leader = group.await_leader()?;
                Self::Kerolox(Box::new(group), leader)
            }
        })
    }

    pub fn leader(&self) -> SocketAddr {
        match self {
            Self::Java(group) => group.master(),
            Self::Kerolox(group, leader) => group.broker(*leader),
        }
    }

    /// They end with the two followers and the leader.
    fn processes(&self) -> Vec<&Process> {
        match self {
            Self::Java(group) => group.processes(),
            Self::Kerolox(group, leader) => group
                .others(*leader)
                .into_iter()
                .chain([*leader])
                .map(|id| group.process(id))
                .collect(),
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes().into_iter().map(Process::pid).collect()
    }

    /// Checks that all three are still in step under the same leader, that one paused follower
    /// stops no send, and that two do. It leaves them paused.
    pub fn check_quorum(&self) -> Result<()> {
        match self {
            Self::Java(group) => group.check()?,
            Self::Kerolox(group, leader) => {
                ensure!(group.await_whole()? == *leader, "the leader changed under the load");
            }
        }
        let [.., first, second, _] = self.processes()[..] else { unreachable!("there are three") };
        wire::create_topic(self.leader(), "quorum", 1)?;
        first.pause()?;
        wire::send(self.leader(), "quorum", "two").context("sending with one follower paused")?;
        second.pause()?;
        let alone = Call::begin(self.leader(), &wire::send_request("quorum", "one".into()))?;
        ensure!(alone.success(SILENCE).is_err(), "the leader acknowledged a send by itself");
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::Java(group) => group.finish(),
            Self::Kerolox(group, _) => group.finish(),
        }
    }
}
