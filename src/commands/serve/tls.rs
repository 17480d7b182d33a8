//! The flags of TLS, which count for every port and for the connections that a server opens.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use kerolox_remoting::tls::{Acceptor, Authorities, ClientAuth, Connector, Identity};
use tracing::warn;

use super::reload::{self, Reloads};

#[derive(Args, Clone)]
#[command(next_help_heading = "TLS")]
pub struct TlsFlags {
    /// Whether ports also take plain text
    #[arg(long, value_name = "MODE", value_enum, ignore_case = true, default_value_t = Mode::Permissive)]
    tls_mode: Mode,

    /// The certificate chain in PEM, read again when it changes [default: one made at each start]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The authorities that clients' and other servers' certificates must come from, in PEM
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Whether clients that use TLS must show a certificate
    #[arg(long, value_name = "NEED", value_enum, ignore_case = true, default_value_t = Need::None)]
    #[arg(requires_ifs = [("optional", "tls_ca"), ("require", "tls_ca")])]
    tls_client_auth: Need,

    /// Use TLS towards name servers, peers and other brokers, as enforcing does
    #[arg(long)]
    tls_outgoing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mode {
    Permissive,
    Enforcing,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Need {
    None,
    Optional,
    Require,
}

impl TlsFlags {
    pub fn load(&self, reloads: &mut Reloads) -> Result<(Acceptor, Connector)> {
        let ends = (Acceptor::new(self.tls_mode == Mode::Enforcing), Connector::default());
        let files = [&self.tls_cert, &self.tls_key, &self.tls_ca].into_iter().flatten().cloned();
        let (flags, (acceptor, connector)) = (self.clone(), ends.clone());
        reloads.keep("certificates", files.collect(), move || flags.set(&acceptor, &connector))?;

        if self.tls_client_auth == Need::Require && self.tls_mode == Mode::Permissive {
            warn!(
                "a client without a certificate can still use plain text; give --tls-mode enforcing"
            );
        }
        Ok(ends)
    }

    fn set(&self, acceptor: &Acceptor, connector: &Connector) -> Result<()> {
        let own = identity(&self.tls_cert, &self.tls_key)?;
        let authorities = authorities(&self.tls_ca)?;
        let clients = match (self.tls_client_auth, authorities.clone()) {
            (Need::None, _) => ClientAuth::None,
            (Need::Optional, Some(authorities)) => ClientAuth::Optional(authorities),
            (_, authorities) => {
                ClientAuth::Required(authorities.context("--tls-client-auth needs --tls-ca")?)
            }
        };
        acceptor.set(&own.clone().map_or_else(generate, Ok)?, clients)?;
        if self.tls_outgoing || self.tls_mode == Mode::Enforcing {
            connector.set(authorities.as_ref(), own.as_ref())?;
        }
        Ok(())
    }
}

/// The files of `--tls-cert` and `--tls-key`, which the commands that are clients have too.
pub fn identity(chain: &Option<PathBuf>, key: &Option<PathBuf>) -> Result<Option<Identity>> {
    let Some((chain, key)) = chain.as_ref().zip(key.as_ref()) else { return Ok(None) };
    let identity = Identity::from_pem(&reload::read(chain)?, &reload::read_secret(key)?);
    let names = || format!("--tls-cert {} and --tls-key {}", chain.display(), key.display());
    identity.map(Some).with_context(names)
}

pub fn authorities(file: &Option<PathBuf>) -> Result<Option<Authorities>> {
    let Some(file) = file else { return Ok(None) };
    let authorities = Authorities::from_pem(&reload::read(file)?);
    authorities.map(Some).with_context(|| format!("--tls-ca {}", file.display()))
}

/// A certificate that signs itself. It serves the clients that use TLS and verify nothing.
fn generate() -> Result<Identity> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]);
    let made = made.context("cannot generate a certificate; give --tls-cert and --tls-key")?;
    Ok(Identity::from_pem(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes())?)
}
