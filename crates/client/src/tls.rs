//! The caller's view of TLS.

use std::fmt;

use kerolox_remoting::tls::{Authorities, Connector, Identity};

use crate::error::{Error, Result};

/// How to use TLS with name servers and brokers. See [`ClientBuilder::tls`](crate::ClientBuilder::tls).
///
/// ```no_run
/// # async fn connect() -> Result<(), Box<dyn std::error::Error>> {
/// use kerolox_client::{Client, Tls};
///
/// let tls = Tls::trusting(std::fs::read("ca.pem")?)?;
/// let client = Client::builder().tls(tls).credentials("checkout", "its password").connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tls {
    authorities: Option<Authorities>,
    identity: Option<Identity>,
}

impl Tls {
    /// Believes a server whose certificate comes from one of these authorities, given in PEM, and
    /// names the host that was dialled. For a broker, that is its advertised address.
    pub fn trusting(authorities: impl AsRef<[u8]>) -> Result<Self> {
        let authorities = Authorities::from_pem(authorities.as_ref()).map_err(Error::invalid)?;
        Ok(Self { authorities: Some(authorities), identity: None })
    }

    /// Believes any server, as the Java and Go clients do by default. This hides the traffic from
    /// those who only listen, but not from one who poses as the server.
    pub fn unverified() -> Self {
        Self { authorities: None, identity: None }
    }

    /// Shows a certificate to servers that ask for one. Both are in PEM, and `chain` begins with
    /// the client's own certificate.
    pub fn identity(self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self> {
        let identity = Identity::from_pem(chain.as_ref(), key.as_ref()).map_err(Error::invalid)?;
        Ok(Self { identity: Some(identity), ..self })
    }

    pub(crate) fn connector(&self) -> Result<Connector> {
        let connector = Connector::default();
        connector.set(self.authorities.as_ref(), self.identity.as_ref()).map_err(Error::invalid)?;
        Ok(connector)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("verifies", &self.authorities.is_some()).finish_non_exhaustive()
    }
}
