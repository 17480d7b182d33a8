//! An Apache RocketMQ broker on its own, which registers with a name server that it is given.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;

use super::{Java, PATIENCE, Site, java};
use crate::process::Process;

pub struct JavaBroker {
    /// It may be changed between starts.
    pub java: Java,
    name_server: SocketAddr,
    process: Option<Process>,
    site: Site,
}

impl JavaBroker {
    pub fn start(java: Java, name_server: SocketAddr) -> Result<Self> {
        let mut broker = Self { java, name_server, process: None, site: Site::new()? };
        broker.start_again()?;
        Ok(broker)
    }

    pub fn start_again(&mut self) -> Result<()> {
        self.process = Some(self.site.start(self.java.broker(&self.site, self.name_server)?)?);
        java::await_registration(self.name_server, self.address())
    }

    pub fn address(&self) -> SocketAddr {
        self.site.ports.broker()
    }

    pub fn stop(&mut self) -> Result<()> {
        self.process.take().map_or(Ok(()), |process| process.terminate(PATIENCE).map(drop))
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it and deletes its logs.
    pub fn finish(mut self) -> Result<()> {
        self.kill();
        Ok(fs::remove_dir_all(&self.site.logs)?)
    }
}
