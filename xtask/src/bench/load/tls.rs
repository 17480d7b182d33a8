//! The generator's end of TLS.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore};

pub const SERVER_NAME: &str = "localhost";

/// Makes a certificate in `files`. Gives the flags with which a server shows it, and what trusts it.
pub fn certify(files: &TempDir) -> Result<(Vec<String>, Arc<ClientConfig>)> {
    let (made, mut flags) = (rcgen::generate_simple_self_signed([SERVER_NAME.into()])?, Vec::new());
    for (part, pem) in [("cert", made.cert.pem()), ("key", made.signing_key.serialize_pem())] {
        fs::write(files.path().join(part), pem)?;
        flags.push(format!("--tls-{part}={}", files.path().join(part).display()));
    }
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.into())?;
    #[allow(deprecated)] // As in the server, the provider has no post-quantum key exchange.
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    Ok((flags, Arc::new(config)))
}

pub(super) struct Session(ClientConnection);

impl Session {
    /// Makes the handshake, on a stream that still blocks.
    pub fn open(config: &Arc<ClientConfig>, stream: &mut TcpStream) -> Result<Self> {
        let mut connection = ClientConnection::new(config.clone(), SERVER_NAME.try_into()?)?;
        connection.set_buffer_limit(None);
        while connection.is_handshaking() {
            connection.complete_io(stream).context("the TLS handshake")?;
        }
        Ok(Self(connection))
    }

    pub fn has_output(&self) -> bool {
        self.0.wants_write()
    }

    /// Takes all of `plain`, and writes as much as the socket takes.
    pub fn write(&mut self, plain: &mut Vec<u8>, stream: &mut TcpStream) -> Result<()> {
        self.0.writer().write_all(plain)?;
        plain.clear();
        while self.has_output() {
            match self.0.write_tls(stream) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break,
                written => drop(written.context("writing to the connection")?),
            }
        }
        Ok(())
    }

    /// Reads once, and appends what that completes. The end of the stream is an error.
    pub fn read(&mut self, stream: &mut TcpStream, plain: &mut Vec<u8>) -> Result<()> {
        match self.0.read_tls(stream) {
            Ok(0) => bail!("the peer closed the connection"),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(()),
            read => drop(read.context("reading from the connection")?),
        }
        let count = self.0.process_new_packets()?.plaintext_bytes_to_read();
        self.0.reader().take(count as u64).read_to_end(plain)?;
        Ok(())
    }
}
