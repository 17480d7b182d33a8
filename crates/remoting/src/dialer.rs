//! How a server reaches other servers.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::signature::Signer;
use crate::stream::{self, Opening, Stream};
use crate::tls::Connector;
use crate::{Connection, Frame, Hook, Options};

/// The default uses plain text, and signs nothing.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    pub tls: Connector,
    pub signer: Option<Signer>,
}

impl Dialer {
    /// Connects as [`stream::dial`] does, and makes any TLS handshake.
    pub fn dial(&self, address: String, from: Option<IpAddr>) -> Opening {
        let tls = self.tls.clone();
        Box::pin(async move {
            let socket = stream::dial(address.clone(), from).await?;
            Ok(Box::new(tls.connect(&address, socket).await?) as Box<dyn Stream>)
        })
    }

    /// Makes one signed call, on a connection of its own. Connecting and the call each get `timeout`.
    pub async fn call(
        &self,
        address: &str,
        request: Frame,
        timeout: Duration,
    ) -> io::Result<Frame> {
        let socket = tokio::time::timeout(timeout, self.dial(address.into(), None)).await??;
        // The signer does not look at this address.
        let (connection, driver) = Connection::new(([0; 4], 0).into(), self.options());
        let (input, output) = tokio::io::split(socket);
        tokio::select! {
            biased;
            answer = connection.call(request, timeout) => answer.map_err(io::Error::other),
            ended = driver.run(input, output, ()) => ended.and(Err(io::ErrorKind::UnexpectedEof.into())),
        }
    }

    /// For a connection whose calls are signed.
    pub fn options(&self) -> Arc<Options> {
        let hooks = self.signer.clone().map(|signer| Arc::new(signer) as Arc<dyn Hook>);
        Arc::new(Options { call_hooks: hooks.into_iter().collect(), ..Options::default() })
    }
}
