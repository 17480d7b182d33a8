//! How a connection between nodes begins: each end proves that it knows the cluster's secret, and
//! says who it is.
//!
//! ```text
//! caller                                     callee
//!   Hello(nonce) ──────────────────────────────>
//!   <────────────────────────────── Hello(nonce)
//!   Knock, signed over both nonces ────────────>
//!   <────────── its card or a refusal, signed too
//! ```
//!
//! The secret never travels, and a recorded proof is good for no other connection. What follows
//! is signed and encrypted only if the stream is one of TLS.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::error::{random, refused};
use crate::wire::Wire;
use crate::{Error, NodeId, PeerList};

/// Of the messages in `wire`, and of the commands in entries. A release that adds to either raises
/// it, and uses the additions only once every member has said this number.
const PROTOCOL: u32 = 1;

const SECRET_BYTES_MIN: usize = 16;

pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

const WRONG_SECRET: &str =
    "the two ends have different values of KEROLOX_CLUSTER_SECRET; give them the same";

#[derive(Clone)]
pub struct Secret(Hmac<Sha256>);

impl FromStr for Secret {
    type Err = String;

    /// A secret that was read from a file often ends in a line break.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{FEFF}').trim();
        let key =
            Hmac::new_from_slice(text.as_bytes()).ok().filter(|_| text.len() >= SECRET_BYTES_MIN);
        key.map(Self).ok_or(format!("it has fewer than {SECRET_BYTES_MIN} characters"))
    }
}

/// Who a node is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Card {
    pub node: NodeId,
    pub store: u64,
    pub cluster: Option<u64>,
    /// The broker that it is a replica of.
    pub broker: String,
    pub listed: PeerList,
    /// Its address for clients.
    pub advertised: String,
    pub release: String,
}

/// What a stream between two nodes can be put through to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    NameServer,
    /// The broker, for the client at this address.
    Remoting(SocketAddr),
    Grpc(SocketAddr),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Knock {
    /// An operator's command.
    Admin,
    /// Only to see the callee's card.
    Meet,
    /// One member to another, for consensus or a service.
    Member { caller: Card, node: NodeId, store: u64, service: Option<Service> },
}

impl Card {
    /// Checks that another node may be in one cluster with this one.
    pub fn check_kin(&self, other: &Self) -> Result<(), String> {
        let (own, node) = (self.node, other.node);
        if self.broker != other.broker {
            return Err(format!(
                "node {own} is a replica of {:?} and node {node} of {:?}; give them the same \
                 --cluster-name and --broker-name",
                self.broker, other.broker
            ));
        }
        if self.cluster.zip(other.cluster).is_some_and(|(own, other)| own != other) {
            return Err(format!(
                "nodes {own} and {node} belong to different clusters; check --peers, or start the \
                 one that is to join on an empty directory"
            ));
        }
        Ok(())
    }

    /// Checks that this is the node that a caller has in its list of members.
    pub fn check_is(&self, node: NodeId, store: u64) -> Result<(), String> {
        if self.node != node {
            return Err(format!(
                "node {} has the address of node {node}; check --peers",
                self.node
            ));
        }
        if self.store != store {
            return Err(format!(
                "node {node} has lost the data that it joined with; run `kerolox cluster remove \
                 {node}`, and add it under a new id"
            ));
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Hello {
    protocol: u32,
    nonce: [u8; 32],
}

/// Signs and checks the two messages of one handshake.
pub(crate) struct Signer(Hmac<Sha256>);

type Signed = (Vec<u8>, Vec<u8>);

impl Signer {
    fn new(secret: &Secret, caller: &Hello, callee: &Hello) -> Self {
        let mut mac = secret.0.clone();
        for hello in [caller, callee] {
            mac.update(&hello.protocol.to_be_bytes());
            mac.update(&hello.nonce);
        }
        Self(mac)
    }

    fn over(&self, part: &str, bytes: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update(part).chain_update(bytes)
    }

    fn sign(&self, part: &str, message: &impl Serialize) -> Result<Signed, Error> {
        let bytes = postcard::to_stdvec(message)?;
        let proof = self.over(part, &bytes).finalize().into_bytes().to_vec();
        Ok((bytes, proof))
    }

    fn open<T: DeserializeOwned>(&self, part: &str, (bytes, proof): Signed) -> Result<T, Error> {
        self.over(part, &bytes).verify_slice(&proof).or_else(|_| refused(WRONG_SECRET))?;
        postcard::from_bytes(&bytes)
            .or_else(|_| refused("its greeting is unknown; upgrade Kerolox"))
    }

    /// Ends the callee's side.
    pub async fn answer(self, wire: &mut Wire, answer: &Result<Card, String>) -> Result<(), Error> {
        Ok(wire.send(&self.sign("answer", answer)?, PATIENCE).await?)
    }
}

/// The caller's side. Gives the callee's card.
pub(crate) async fn knock(wire: &mut Wire, secret: &Secret, knock: &Knock) -> Result<Card, Error> {
    let own = Hello { protocol: PROTOCOL, nonce: random()? };
    wire.send(&own, PATIENCE).await?;
    let signer = Signer::new(secret, &own, &wire.receive(PATIENCE).await?);
    wire.send(&signer.sign("knock", knock)?, PATIENCE).await?;
    let answer: Result<Card, String> = signer.open("answer", wire.receive(PATIENCE).await?)?;
    wire.trust();
    answer.or_else(refused)
}

/// The callee's side, up to its answer.
pub(crate) async fn listen(wire: &mut Wire, secret: &Secret) -> Result<(Knock, Signer), Error> {
    let theirs = wire.receive(PATIENCE).await?;
    let own = Hello { protocol: PROTOCOL, nonce: random()? };
    wire.send(&own, PATIENCE).await?;
    let signer = Signer::new(secret, &theirs, &own);
    let knock = signer.open("knock", wire.receive(PATIENCE).await?);
    match knock {
        Ok(_) => wire.trust(),
        // Unsigned, so that a stranger gets nothing to guess the secret from.
        Err(_) => wire.send(&Signed::default(), PATIENCE).await?,
    }
    Ok((knock?, signer))
}
