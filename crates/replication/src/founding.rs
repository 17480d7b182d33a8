//! How a cluster comes to be, and how a node's flags are held against what it has stored.
//!
//! | The node's directory      | What happens                                                     |
//! |---------------------------|------------------------------------------------------------------|
//! | empty, lowest id listed   | it founds the cluster, once every listed node is up and empty too |
//! | empty, any other id       | it waits until a cluster that has it as a member calls           |
//! | a single node's log       | it becomes a cluster of one                                      |
//! | a member's                | it takes its place                                               |
//!
//! So empty nodes never make a majority of their own beside a cluster that has the data. One that
//! lists only itself has nobody to ask, so it first waits for a call from a cluster that misses it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kerolox_store::{Cursor, Header, Kind, Label, Options, Replica, Store};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::error::{failed, random, refused};
use crate::members::{self, Member};
use crate::node::Core;
use crate::raft::{Membership, Vote};
use crate::seat::Seat;
use crate::{Error, NodeId, PeerList};

const PAUSE: Duration = Duration::from_millis(200);

/// Longer than a leader waits for a connection, and then before it tries again.
const LONE_WAIT: Duration = Duration::from_secs(3);

/// A replica's files, recovered.
pub(crate) struct Found {
    pub replica: Replica,
    seat: Option<Seat>,
    pub saved: Cursor,
    pub unapplied: Vec<Header>,
    /// The latest in the log, committed or not.
    members: PeerList,
}

impl Found {
    /// With `stays_in_cluster`, the other nodes can fill a log that has to be cut at damage.
    pub fn recover(store: Store, options: Options, stays_in_cluster: bool) -> Result<Self, Error> {
        let mark = store.checkpoint().mark()?;
        let seat: Option<Seat> = store.seat()?;
        let saved_members = members::decode_applied(&mark.members)?.membership().clone();
        let node_count = match saved_members.nodes().count() {
            0 => seat.as_ref().map_or(0, |seat| seat.listed.0.len()),
            count => count,
        };
        let (replica, unapplied) =
            store.into_replica(options, stays_in_cluster && node_count > 1)?;
        let members = match unapplied.iter().rfind(|header| header.label.kind == Kind::Members) {
            Some(header) => members::decode(&replica.read(|entries| entries.payload(header))?)?,
            None => saved_members,
        };
        Ok(Self { replica, seat, saved: mark.cursor, unapplied, members: PeerList::of(&members) })
    }

    fn end(&self) -> Cursor {
        self.unapplied.last().map_or(self.saved, Header::end)
    }

    /// Checks the flags, and saves them.
    pub fn take_seat(&mut self, node: NodeId, listed: PeerList) -> Result<Seat, Error> {
        let address = listed.0.get(&node).ok_or(Error::NotListed(node))?.clone();
        let has_entries = self.end().index > 0;
        let mut seat = match self.seat.take() {
            None if has_entries && listed.0.len() > 1 => {
                return Err(Error::HasData { alone: PeerList([(node, address)].into()) });
            }
            None => {
                let store = u64::from_ne_bytes(random()?);
                Seat { node, store, cluster: has_entries.then_some(store), listed, vote: None }
            }
            Some(seat) if seat.node != node => {
                return Err(Error::OtherNode { given: node, stored: seat.node });
            }
            // Members change while a node runs, and it must still come back under its old flags.
            Some(seat)
                if self.members.0.is_empty()
                    || [&seat.listed, &self.members].contains(&&listed) =>
            {
                Seat { listed, ..seat }
            }
            Some(_) => {
                return Err(Error::OtherPeers { given: listed, stored: self.members.clone() });
            }
        };
        if seat.listed.0.len() == 1 && self.members.0.len() > 1 {
            warn!(
                "--peers lists only this node, which would found a new cluster if its disk were \
                 lost; give it {}",
                self.members
            );
        }
        if has_entries && self.members.0.is_empty() && seat.cluster == Some(seat.store) {
            self.go_on_alone(&mut seat, address)?;
        }
        self.replica.save_seat(&seat)?;
        Ok(seat)
    }

    /// Makes this node the only member, as if it had won a new term. That commits its whole log.
    fn go_on_alone(&mut self, seat: &mut Seat, address: String) -> Result<(), Error> {
        let end = self.end();
        let term = seat.vote.map_or(0, |vote| vote.term).max(end.term) + 1;
        seat.vote = Some(Vote { term, node: seat.node, is_won: true });
        self.replica.save_seat(seat)?;
        let alone =
            Membership::from(BTreeMap::from([(seat.node, Member { address, store: seat.store })]));
        let label = Label { kind: Kind::Members, term, index: end.index };
        self.unapplied.push(self.replica.append(label, &members::encode(&alone))?);
        Ok(self.replica.sync()?)
    }
}

/// Makes a stopped node a new cluster of its own, after the majority of its old one is lost for
/// good. The old nodes are refused from then on. Gives the peers to start it with.
pub fn recover_alone(store: Store) -> Result<PeerList, Error> {
    let mut found = Found::recover(store, Options::default(), false)?;
    let seat = found.seat.take().ok_or(Error::NotANode)?;
    let address = seat.listed.0.get(&seat.node).ok_or(Error::NotListed(seat.node))?.clone();
    let (store, listed) =
        (u64::from_ne_bytes(random()?), PeerList([(seat.node, address.clone())].into()));
    let mut seat = Seat { store, cluster: Some(store), listed, ..seat };
    found.go_on_alone(&mut seat, address)?;
    // The operator has accepted that loss.
    found.replica.save_shortfall(None)?;
    Ok(seat.listed)
}

impl Core {
    /// Founds the cluster, if that is this node's part.
    pub async fn found(&self) -> Result<(), Error> {
        let began_at = Instant::now();
        loop {
            let seat = self.peers.seat.get();
            let is_first = seat.listed.0.keys().next() == Some(&seat.node);
            let is_taken = seat.cluster.is_some_and(|cluster| cluster != seat.store);
            if !is_first || is_taken || self.raft.is_initialized().await.map_err(failed)? {
                return Ok(());
            }
            let is_early = seat.listed.0.len() == 1 && began_at.elapsed() < LONE_WAIT;
            if !is_early
                && let Some(members) = self.gather(&seat).await
                && !self.is_missed.load(Ordering::Relaxed)
                && self.peers.seat.join(seat.store).await?
            {
                info!("founding a cluster of {}", seat.listed);
                return self.raft.initialize(members).await.map_err(failed);
            }
            sleep(PAUSE).await;
        }
    }

    /// Gives all listed nodes, if all are ready to be founded with.
    async fn gather(&self, seat: &Seat) -> Option<BTreeMap<NodeId, Member>> {
        let mut members = BTreeMap::new();
        for (&node, address) in &seat.listed.0 {
            let met = if node == seat.node {
                Ok(self.peers.card())
            } else {
                self.peers.meet(node, address).await.map(|(card, _)| card)
            };
            let ready = met.and_then(|card| match card {
                card if card.node != seat.node && card.cluster.is_some() => refused(
                    "it is in a cluster already; if this node is to join that, run `kerolox cluster add`",
                ),
                card if card.listed != seat.listed => {
                    refused(format_args!("its --peers is {}; give all nodes the same", card.listed))
                }
                card => Ok(card.store),
            });
            match ready {
                Ok(store) => drop(members.insert(node, Member { address: address.clone(), store })),
                Err(cause) => {
                    self.peers.complain(format!("waiting for node {node} at {address}: {cause}"))
                }
            }
        }
        (members.len() == seat.listed.0.len()).then_some(members)
    }
}
