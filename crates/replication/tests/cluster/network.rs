//! Streams between nodes, as TCP shows a bad network: bytes come late, stop coming, or end in a reset.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kerolox_remoting::stream::Stream;
use kerolox_replication::{Node, NodeId, Service, Tunnel, serve_clients};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// The id from which an operator calls.
pub const OPERATOR: NodeId = 0;

const RETRANSMISSION: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

struct State {
    rng: Rng,
    listeners: BTreeMap<NodeId, (Node, CancellationToken)>,
    /// From which node to which no packet passes.
    cuts: BTreeSet<(NodeId, NodeId)>,
    loss: f64,
    delay_max: Duration,
    connections: usize,
    /// Every byte since recording began.
    recorded: Option<Vec<u8>>,
}

pub fn address(node: NodeId) -> String {
    format!("node-{node}:10912")
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let (listeners, cuts, delay_max) = Default::default();
        Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            listeners,
            cuts,
            loss: 0.0,
            delay_max,
            connections: 0,
            recorded: None,
        })))
    }

    pub fn listen(&self, node: Node, dead: CancellationToken) {
        self.0.lock().listeners.insert(node.id(), (node, dead));
    }

    pub fn cut(&self, from: NodeId, to: NodeId) {
        self.0.lock().cuts.insert((from, to));
    }

    pub fn isolate(&self, node: NodeId) {
        self.0.lock().cuts.extend((1..100).flat_map(|other| [(node, other), (other, node)]));
    }

    pub fn degrade(&self, loss: f64, delay_max: Duration) {
        let mut state = self.0.lock();
        (state.loss, state.delay_max) = (loss, delay_max);
    }

    pub fn heal(&self) {
        self.degrade(0.0, Duration::ZERO);
        self.0.lock().cuts.clear();
    }

    /// How many have been opened so far.
    pub fn connections(&self) -> usize {
        self.0.lock().connections
    }

    /// Gives what has passed since the last call.
    pub fn record(&self) -> Vec<u8> {
        self.0.lock().recorded.replace(Vec::new()).unwrap_or_default()
    }

    /// How a process dials, until it is `dead`.
    pub fn dialer(&self, from: NodeId, dead: CancellationToken) -> kerolox_replication::Network {
        let network = self.clone();
        Arc::new(move |address| Box::pin(network.clone().connect(from, dead.clone(), address)))
    }

    async fn connect(
        self,
        from: NodeId,
        dead: CancellationToken,
        target: String,
    ) -> io::Result<Box<dyn Stream>> {
        let to = (1..100).find(|&node| address(node) == target).ok_or(io::ErrorKind::NotFound)?;
        self.travel(from, to).await?;
        let listener = self.0.lock().listeners.get(&to).cloned();
        let is_alive =
            |(_, other): &(Node, CancellationToken)| !other.is_cancelled() && !dead.is_cancelled();
        let (node, other_dead) =
            listener.filter(is_alive).ok_or(io::ErrorKind::ConnectionRefused)?;
        let ((caller, near), (far, callee)) = (duplex(1 << 16), duplex(1 << 16));
        self.0.lock().connections += 1;
        tokio::spawn(async move {
            match node.accept(Box::new(callee), [127, 0, 0, from as u8].into()).await {
                Some(Tunnel { service: Service::Clients, stream }) => {
                    drop(serve_clients(stream, echo).await)
                }
                Some(tunnel) => echo(tunnel).await,
                None => {}
            }
        });
        tokio::spawn(async move {
            let ((mut near_in, mut near_out), (mut far_in, mut far_out)) =
                (split(near), split(far));
            let there = self.carry(from, to, &mut near_in, &mut far_out);
            let back = self.carry(to, from, &mut far_in, &mut near_out);
            tokio::select! {
                biased;
                () = dead.cancelled() => {}
                () = other_dead.cancelled() => {}
                _ = async { tokio::try_join!(there, back) } => return,
            }
            // A machine without power sends no reset.
            let silence = self.0.lock().rng.u32(..3) * Duration::from_secs(2);
            sleep(silence).await;
        });
        Ok(Box::new(caller))
    }

    async fn carry(
        &self,
        from: NodeId,
        to: NodeId,
        input: &mut (impl AsyncRead + Unpin),
        output: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let mut packet = Vec::with_capacity(1 << 14);
        while input.read_buf(&mut packet).await? > 0 {
            self.travel(from, to).await?;
            if let Some(recorded) = &mut self.0.lock().recorded {
                recorded.extend(&packet);
            }
            output.write_all(&packet).await?;
            packet.clear();
        }
        output.shutdown().await
    }

    /// A packet that is lost is sent again after twice the time, and in the end its sender gives up.
    async fn travel(&self, from: NodeId, to: NodeId) -> io::Result<()> {
        for attempt in 0..6 {
            let (is_lost, delay) = {
                let State { rng, cuts, loss, delay_max, .. } = &mut *self.0.lock();
                (cuts.contains(&(from, to)) || rng.f64() < *loss, delay_max.mul_f64(rng.f64()))
            };
            if !is_lost {
                sleep(delay).await;
                return Ok(());
            }
            sleep(RETRANSMISSION * (1 << attempt)).await;
        }
        Err(io::ErrorKind::ConnectionReset.into())
    }
}

/// Stands for the broker that a forwarded client reaches.
async fn echo(tunnel: Tunnel) {
    let (mut input, mut output) = split(tunnel.stream);
    if tokio::io::copy(&mut input, &mut output).await.is_ok() {
        let _ = output.shutdown().await;
    }
}
