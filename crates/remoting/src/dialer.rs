//! How a server reaches other servers.

use std::net::IpAddr;
use std::sync::Arc;

use crate::signature::Signer;
use crate::stream::{self, Opening, Stream};
use crate::tls::Connector;
use crate::{Hook, Options};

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

    /// For a connection whose calls are signed.
    pub fn options(&self) -> Arc<Options> {
        let hooks = self.signer.clone().map(|signer| Arc::new(signer) as Arc<dyn Hook>);
        Arc::new(Options { call_hooks: hooks.into_iter().collect(), ..Options::default() })
    }
}
