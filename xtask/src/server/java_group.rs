//! Apache RocketMQ in controller mode: a name server with the controller in it, and three brokers
//! that flush synchronously and acknowledge what two of them hold.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use kerolox_remoting::Frame;
use serde::Deserialize;

use super::{Java, Site};
use crate::process::Process;
use crate::{wait, wire};

const GET_BROKER_CONFIG: i32 = 26;
const GET_HA_STATUS: i32 = 907;

const BROKER_CONF: [&str; 6] = [
    "enableControllerMode=true",
    "flushDiskType=SYNC_FLUSH",
    "totalReplicas=3",
    "inSyncReplicas=2",
    "minInSyncReplicas=2",
    "allAckInSyncStateSet=false",
];

pub struct JavaGroup {
    /// The name server, the two slaves, and then the master.
    members: Vec<(Process, Site)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HaStatus {
    master: bool,
    in_sync_slave_nums: u32,
}

impl JavaGroup {
    /// Returns once both slaves are in sync.
    pub fn start(mut java: Java) -> Result<Self> {
        let site = Site::new()?;
        let (name_server, controller) = (site.ports.nameserver(), site.ports.peer());
        let conf = [
            "enableControllerInNamesrv=true".to_owned(),
            "controllerDLegerGroup=controllers".to_owned(),
            format!("controllerDLegerPeers=n0-{controller}"),
            "controllerDLegerSelfId=n0".to_owned(),
            format!("controllerStorePath={}/controller", site.data.path().display()),
        ];
        let mut launch = java.nameserver(&site, &conf)?;
        launch.ready = "The ControllerManager boot success";
        let mut members = vec![(site.start(launch)?, site)];

        java.broker_conf.extend(BROKER_CONF.map(String::from));
        java.broker_conf.push(format!("controllerAddr={controller}"));
        for _ in 0..3 {
            let site = Site::new()?;
            members.push((site.start(java.broker(&site, name_server)?)?, site));
        }
        let master = wait::until("there is a master", || wire::master(name_server, "broker-a"))?;
        members.sort_by_key(|(_, site)| site.ports.broker() == master);
        let group = Self { members };
        wait::until("the Java brokers are in sync", || group.check())?;
        Ok(group)
    }

    pub fn master(&self) -> SocketAddr {
        self.members[3].1.ports.broker()
    }

    /// The name server's, the slaves', and then the master's.
    pub fn processes(&self) -> Vec<&Process> {
        self.members.iter().map(|(process, _)| process).collect()
    }

    /// Fails unless every broker reports the settings above, and the master has two slaves in sync.
    pub fn check(&self) -> Result<()> {
        for (_, site) in &self.members[1..] {
            let conf = wire::call(site.ports.broker(), &Frame::new(GET_BROKER_CONFIG))?.body;
            let conf = String::from_utf8_lossy(&conf);
            for wanted in BROKER_CONF {
                conf.lines().find(|line| *line == wanted).context(format!("no `{wanted}`"))?;
            }
        }
        let status: HaStatus = wire::call(self.master(), &Frame::new(GET_HA_STATUS))?.json()?;
        ensure!(status.master, "the master has changed");
        ensure!(status.in_sync_slave_nums == 2, "{} slaves are in sync", status.in_sync_slave_nums);
        Ok(())
    }

    /// Kills them all and deletes their logs.
    pub fn finish(self) -> Result<()> {
        for (process, site) in self.members {
            drop(process);
            fs::remove_dir_all(&site.logs)?;
        }
        Ok(())
    }
}
