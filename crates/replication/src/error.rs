//! What keeps a node from starting, and what goes wrong between nodes.

use std::io;

use kerolox_store::StoreError;

use crate::{NodeId, PeerList};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--peers does not list this node, {0}; add it")]
    NotListed(NodeId),
    #[error(
        "--node-id is {given}, but the data directory belongs to node {stored}; give that id, or \
         an empty directory"
    )]
    OtherNode { given: NodeId, stored: NodeId },
    #[error(
        "--peers is {given}, but the data directory has the members {stored}; give those, and \
         change them with `kerolox cluster`"
    )]
    OtherPeers { given: PeerList, stored: PeerList },
    #[error(
        "the data directory holds a single node's messages; start it with --peers {alone}, and \
         then bring in the others with `kerolox cluster add`"
    )]
    HasData { alone: PeerList },
    #[error("the data directory is not that of a cluster's node; check --data-dir")]
    NotANode,
    #[error("the stored list of members cannot be read ({0}); upgrade Kerolox")]
    Members(#[from] postcard::Error),
    #[error("the system gives no random numbers: {0}")]
    Random(getrandom::Error),
    #[error("this node takes no more part in its cluster until it is restarted: {0}")]
    Failed(String),
    /// A peer's or the leader's own words.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Network(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) fn refused<T>(cause: impl ToString) -> Result<T, Error> {
    Err(Error::Refused(cause.to_string()))
}

pub(crate) fn failed(cause: impl ToString) -> Error {
    Error::Failed(cause.to_string())
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(Error::Random)
}
