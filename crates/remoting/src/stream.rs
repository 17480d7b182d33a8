//! Byte streams, and how to open one.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use crate::address::host_and_port;

/// A socket, or something that stands for one.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static> Stream for T {}

/// A stream that is being opened.
pub type Opening = Pin<Box<dyn Future<Output = io::Result<Box<dyn Stream>>> + Send>>;

/// Connects to `host:port`, from the local address `from` if that is of the same family.
pub fn dial(address: String, from: Option<IpAddr>) -> Opening {
    Box::pin(async move {
        let target = host_and_port(&address).ok_or(io::ErrorKind::InvalidInput)?;
        let mut outcome = Err(io::ErrorKind::NotFound.into());
        for target in lookup_host(target).await? {
            outcome = connect(target, from).await;
            if outcome.is_ok() {
                break;
            }
        }
        Ok(Box::new(outcome?) as Box<dyn Stream>)
    })
}

async fn connect(target: SocketAddr, from: Option<IpAddr>) -> io::Result<TcpStream> {
    let socket = if target.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if let Some(from) = from.filter(|from| from.is_ipv4() == target.is_ipv4()) {
        socket.bind(SocketAddr::new(from, 0))?;
    }
    socket.set_nodelay(true)?;
    socket.connect(target).await
}
