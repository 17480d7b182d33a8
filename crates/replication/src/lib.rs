//! The log on several machines, by openraft. The commit log is the Raft log, so data is written once.
//!
//! ```text
//! Tenure::log ─> leading ─> openraft ─┬─> journal ─> the store's segments
//!                                     ├─> link ─> wire ─> inbound, on each other node
//!                                     └─> applier ─> StateMachine, checkpoints
//! ```
//!
//! A [`Node`] follows, and hands out a [`Tenure`] each time it comes to lead. It has no thread of
//! its own and takes its disk and network as values, so whole clusters run in a simulation.
//!
//! Internal to Kerolox: only `kerolox-client` is a public API.

mod abstention;
pub mod admin;
mod applier;
mod error;
mod forwarding;
mod founding;
mod handshake;
mod inbound;
mod journal;
mod leading;
mod link;
mod members;
mod multiplexing;
mod node;
mod peers;
mod raft;
mod repair;
mod reports;
mod seat;
mod snapshot;
#[cfg(test)]
mod suite;
mod tail;
mod upgrade;
mod upkeep;
mod wire;

pub use error::Error;
pub use forwarding::{Forwarder, serve_clients};
pub use founding::recover_alone;
pub use handshake::{Secret, Service};
pub use inbound::Tunnel;
pub use leading::Tenure;
pub use members::{NodeId, PEER_PORT, PeerList, parse_peer};
pub use node::{Node, Setup};
pub use peers::{Network, WallClock};
pub use upkeep::Standing;
