//! Free loopback ports for one server.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Context, Result};

/// Below the kernel's ephemeral range, so that no outgoing connection takes a port while its
/// server is restarting.
const CANDIDATES: Range<u16> = 12_000..32_000;

/// Name server, VIP, gRPC, broker, and the Java broker's replication port.
const BLOCK_LENGTH: u16 = 5;

/// A block looks free until its server has started, which can take a JVM a minute.
static GIVEN_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// A block of adjacent ports: clients find the VIP port by subtracting 2 from the broker's.
#[derive(Clone, Copy, Debug)]
pub struct Ports {
    first: u16,
}

impl Ports {
    /// Picks a block at random, so that runs side by side are unlikely to want the same one.
    pub fn free() -> Result<Self> {
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        (0..100)
            .map(|_| fastrand::u16(CANDIDATES) / BLOCK_LENGTH * BLOCK_LENGTH)
            .filter(|&first| GIVEN_OUT.lock().expect("no holder panics").insert(first))
            .find(|&first| (first..first + BLOCK_LENGTH).all(is_free))
            .map(|first| Self { first })
            .context("no free block of loopback ports")
    }

    pub fn nameserver(self) -> SocketAddr {
        self.address(0)
    }

    pub fn vip(self) -> SocketAddr {
        self.address(1)
    }

    pub fn grpc(self) -> SocketAddr {
        self.address(2)
    }

    pub fn broker(self) -> SocketAddr {
        self.address(3)
    }

    /// Where a broker listens for its replicas.
    pub fn peer(self) -> SocketAddr {
        self.address(4)
    }

    fn address(self, index: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.first + index).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_block_is_given_out_twice() {
        let blocks = BTreeSet::from_iter((0..300).map(|_| Ports::free().unwrap().first));
        assert_eq!(blocks.len(), 300);
    }
}
