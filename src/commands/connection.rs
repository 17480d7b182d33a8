//! What the commands that are clients share: where to connect, and when to stop.

use std::env;

use anyhow::Result;
use kerolox_client::Client;
use tokio::signal::unix::{SignalKind, signal};

const LOCAL_NAME_SERVER: &str = "127.0.0.1:9876";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Name servers, separated by `;` [default: $NAMESRV_ADDR, or 127.0.0.1:9876]
    #[arg(short, long, value_name = "HOST:PORT")]
    name_server: Option<String>,

    /// Put NAME% before every topic and group
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
}

impl Connection {
    pub async fn open(&self) -> Result<Client> {
        let variable = || env::var("NAMESRV_ADDR").ok().filter(|list| !list.trim().is_empty());
        let name_servers = self.name_server.clone().or_else(variable);
        let client = Client::builder()
            .name_servers(name_servers.as_deref().unwrap_or(LOCAL_NAME_SERVER))
            .namespace(self.namespace.clone().unwrap_or_default());
        Ok(client.connect().await?)
    }
}

/// Takes over SIGINT and SIGTERM. The future ends at the first of them.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
