//! A TCP forwarder: a load balancer, or a stretch of network that can be cut.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;

const HOLD_STEP: Duration = Duration::from_millis(5);

/// What becomes of the traffic of a host that is cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Nothing arrives and nobody is told. As with TCP, what was sent arrives after the healing.
    Silent,
    /// A connection is closed as soon as it is used.
    Reset,
}

/// The hosts that are cut off.
#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<HashMap<IpAddr, Cut>>>);

impl Network {
    /// With `None`, heals it.
    pub fn set(&self, host: IpAddr, cut: Option<Cut>) {
        let mut cuts = self.0.lock().expect("no holder panics");
        match cut {
            Some(cut) => cuts.insert(host, cut),
            None => cuts.remove(&host),
        };
    }

    pub fn cut_of(&self, host: IpAddr) -> Option<Cut> {
        self.0.lock().expect("no holder panics").get(&host).copied()
    }
}

/// Stops listening when it is dropped.
pub struct Forwarder {
    pub address: SocketAddr,
    is_closed: Arc<AtomicBool>,
}

/// One connection through a forwarder.
struct Path {
    network: Network,
    ends: [IpAddr; 2],
    is_closed: Arc<AtomicBool>,
}

impl Forwarder {
    /// Listens on a free port of `host`. Connections take the targets in turn, and pass over one
    /// that refuses.
    pub fn start(host: IpAddr, mut targets: Vec<SocketAddr>, network: Network) -> Result<Self> {
        let listener = TcpListener::bind((host, 0))?;
        let forwarder = Self { address: listener.local_addr()?, is_closed: Arc::default() };
        let is_closed = forwarder.is_closed.clone();
        thread::spawn(move || {
            while let Ok((caller, from)) = listener.accept()
                && !is_closed.load(SeqCst)
            {
                let (network, is_closed) = (network.clone(), is_closed.clone());
                let path = Path { network, ends: [from.ip(), host], is_closed };
                targets.rotate_left(1);
                let targets = targets.clone();
                thread::spawn(move || path.serve(&caller, &targets));
            }
        });
        Ok(forwarder)
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.is_closed.store(true, SeqCst);
        // Wakes the listener. It fails only if that has already ended.
        let _ = TcpStream::connect(self.address);
    }
}

impl Path {
    fn serve(&self, caller: &TcpStream, targets: &[SocketAddr]) {
        if self.lets_through()
            && let Ok(target) = TcpStream::connect(targets)
        {
            thread::scope(|scope| {
                scope.spawn(|| self.pump(caller, &target));
                self.pump(&target, caller);
            });
        }
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        let mut chunk = vec![0; 64 << 10];
        loop {
            // The end of the stream has to get through too.
            let count = from.read(&mut chunk).unwrap_or(0);
            if !self.lets_through() || count == 0 || to.write_all(&chunk[..count]).is_err() {
                break;
            }
        }
        // Either fails only if that side is gone.
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }

    /// Waits for as long as the path is silently cut.
    fn lets_through(&self) -> bool {
        while !self.is_closed.load(SeqCst) {
            match self.ends.iter().find_map(|&end| self.network.cut_of(end)) {
                None => return true,
                Some(Cut::Reset) => break,
                Some(Cut::Silent) => thread::sleep(HOLD_STEP),
            }
        }
        false
    }
}
