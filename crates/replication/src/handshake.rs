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
//! A `Hello` has the highest feature level that its sender knows. If both are past the first, each
//! signed message is followed by the sender's [`Profile`], under the same signature.
//!
//! The secret never travels, and a recorded proof is good for no other connection. What follows
//! is signed and encrypted only if the stream is one of TLS.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use kerolox_message::Timestamp;
use kerolox_store::{FIRST_LEVEL, HIGHEST_LEVEL, Level, NodeFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::error::{random, refused};
use crate::wire::Wire;
use crate::{Error, NodeId, PeerList};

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

/// What the first release does not tell of a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub wall_clock: Timestamp,
    pub flags: NodeFlags,
}

/// All that a handshake tells of the node at the other end.
pub(crate) struct Greeting {
    pub card: Card,
    pub level: Level,
    pub profile: Option<Profile>,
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
    level: Level,
    nonce: [u8; 32],
}

/// Signs and checks the two messages of one handshake.
pub(crate) struct Signer {
    mac: Hmac<Sha256>,
    has_profiles: bool,
}

type Signed = (Vec<u8>, Vec<u8>);

impl Signer {
    fn new(secret: &Secret, caller: &Hello, callee: &Hello) -> Self {
        let mut mac = secret.0.clone();
        for hello in [caller, callee] {
            mac.update(&hello.level.to_be_bytes());
            mac.update(&hello.nonce);
        }
        Self { mac, has_profiles: caller.level.min(callee.level) > FIRST_LEVEL }
    }

    fn over(&self, part: &str, bytes: &[u8]) -> Hmac<Sha256> {
        self.mac.clone().chain_update(part).chain_update(bytes)
    }

    fn sign(
        &self,
        part: &str,
        message: &impl Serialize,
        profile: Option<Profile>,
    ) -> Result<Signed, Error> {
        let mut bytes = postcard::to_stdvec(message)?;
        if self.has_profiles {
            postcard::to_io(&profile, &mut bytes)?;
        }
        let proof = self.over(part, &bytes).finalize().into_bytes().to_vec();
        Ok((bytes, proof))
    }

    fn open<T: DeserializeOwned>(
        &self,
        part: &str,
        (bytes, proof): Signed,
    ) -> Result<(T, Option<Profile>), Error> {
        self.over(part, &bytes).verify_slice(&proof).or_else(|_| refused(WRONG_SECRET))?;
        let opened = if self.has_profiles {
            postcard::from_bytes(&bytes)
        } else {
            postcard::from_bytes(&bytes).map(|message| (message, None))
        };
        opened.or_else(|_| refused("its greeting is unknown; upgrade Kerolox"))
    }

    /// Ends the callee's side.
    pub async fn answer(
        self,
        wire: &mut Wire,
        answer: &Result<Card, String>,
        profile: Profile,
    ) -> Result<(), Error> {
        Ok(wire.send(&self.sign("answer", answer, Some(profile))?, PATIENCE).await?)
    }
}

/// The caller's side. An operator has no profile.
pub(crate) async fn knock(
    wire: &mut Wire,
    secret: &Secret,
    knock: &Knock,
    profile: Option<Profile>,
) -> Result<Greeting, Error> {
    let own = Hello { level: HIGHEST_LEVEL, nonce: random()? };
    wire.send(&own, PATIENCE).await?;
    let theirs: Hello = wire.receive(PATIENCE).await?;
    wire.level = theirs.level;
    let signer = Signer::new(secret, &own, &theirs);
    wire.send(&signer.sign("knock", knock, profile)?, PATIENCE).await?;
    let (answer, profile) =
        signer.open::<Result<Card, String>>("answer", wire.receive(PATIENCE).await?)?;
    wire.trust();
    Ok(Greeting { card: answer.or_else(refused)?, level: theirs.level, profile })
}

/// The callee's side, up to its answer.
pub(crate) async fn listen(
    wire: &mut Wire,
    secret: &Secret,
) -> Result<((Knock, Option<Profile>), Signer), Error> {
    let theirs: Hello = wire.receive(PATIENCE).await?;
    wire.level = theirs.level;
    let own = Hello { level: HIGHEST_LEVEL, nonce: random()? };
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
