//! What an operator does during a move.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use kerolox_remoting::{Frame, request};
use serde_json::Value;

use super::Stage;
use crate::{process, wire};

#[derive(Clone, Copy)]
pub struct Operator<'a> {
    pub binary: &'a Path,
    pub name_server: SocketAddr,
    /// Its password is its name and `'s`.
    pub user: Option<&'a str>,
}

impl<'a> Operator<'a> {
    pub fn new(stage: &'a Stage, name_server: SocketAddr) -> Self {
        Self { binary: &stage.kerolox.binary, name_server, user: None }
    }

    pub fn output(&self, arguments: &[&str]) -> Result<String> {
        process::output(&mut self.command(arguments))
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&process::output(self.command(arguments).arg("--json"))?)?)
    }

    /// What `kerolox migrate status` shows, whether or not the broker has drained.
    pub fn status(&self, broker: &str) -> Result<Value> {
        let output =
            self.command(&["migrate", "status", broker, "--quiet-for=1s", "--json"]).output()?;
        let complaint = || String::from_utf8_lossy(&output.stderr).into_owned();
        serde_json::from_slice(&output.stdout).with_context(complaint)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.binary);
        command.args(arguments).env("NAMESRV_ADDR", self.name_server.to_string());
        if let Some(user) = self.user {
            command.env("KEROLOX_USER", user).env("KEROLOX_PASSWORD", format!("{user}'s"));
        }
        command
    }
}

/// The request of `mqadmin updateBrokerConfig`.
pub fn set_permission(broker: SocketAddr, permission: u8) -> Result<()> {
    let setting = format!("brokerPermission={permission}");
    wire::call(broker, &Frame::new(request::UPDATE_BROKER_CONFIG).with_body(setting)).map(drop)
}
