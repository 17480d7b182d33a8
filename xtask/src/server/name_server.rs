//! A name server on its own: Kerolox's, or Apache RocketMQ's.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;

use super::{Launch, Site, Spec};
use crate::process::Process;

pub struct NameServer {
    spec: Spec,
    process: Option<Process>,
    site: Site,
}

impl NameServer {
    pub fn start(spec: Spec) -> Result<Self> {
        let mut server = Self { spec, process: None, site: Site::new()? };
        server.start_again()?;
        Ok(server)
    }

    pub fn start_again(&mut self) -> Result<()> {
        let launch = match &self.spec {
            Spec::Java(java) => java.nameserver(&self.site, &[])?,
            Spec::Kerolox(kerolox) => {
                let mut command = Command::new(&kerolox.binary);
                command.current_dir(self.site.data.path());
                command.args([
                    "nameserver",
                    "--bind",
                    "127.0.0.1",
                    "--http-port=0",
                    "--nameserver-port",
                ]);
                command.arg(self.address().port().to_string());
                Launch { name: "nameserver", command, ready: "ready" }
            }
        };
        self.process = Some(self.site.start(launch)?);
        Ok(())
    }

    pub fn address(&self) -> SocketAddr {
        self.site.ports.nameserver()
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
