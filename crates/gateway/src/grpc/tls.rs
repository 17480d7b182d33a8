//! The certificate that clients are shown.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig, crypto};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {what} from {path} ({cause}); give a PEM file that has one")]
    Read { what: &'static str, path: PathBuf, cause: pem::Error },
    #[error("the certificate cannot be used ({0}); give the private key that belongs to it")]
    Unusable(#[from] rustls::Error),
    #[error("cannot generate a certificate ({0}); give one")]
    Generate(#[from] rcgen::Error),
}

#[derive(Clone)]
pub struct Tls(pub(super) TlsAcceptor);

impl Tls {
    /// A new certificate that signs itself. It serves the SDKs that use TLS and verify nothing.
    pub fn generate() -> Result<Self, TlsError> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        Self::new(vec![made.cert.into()], key)
    }

    /// Reads a chain of certificates, the server's own first, and its key.
    pub fn load(chain: &Path, key: &Path) -> Result<Self, TlsError> {
        let unread = |what, path: &Path, cause| TlsError::Read { what, path: path.into(), cause };
        let certificates = CertificateDer::pem_file_iter(chain)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
            .map_err(|cause| unread("a certificate", chain, cause))?;
        let private = PrivateKeyDer::from_pem_file(key);
        Self::new(certificates, private.map_err(|cause| unread("a private key", key, cause))?)
    }

    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, TlsError> {
        // It has no post-quantum key exchange, but the provider that has is far slower to build.
        #[allow(deprecated)]
        let provider = Arc::new(crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Self(Arc::new(config).into()))
    }
}
