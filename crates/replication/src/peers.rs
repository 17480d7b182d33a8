//! Opening connections to other nodes, and what this one has learnt of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kerolox_remoting::stream::Opening;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::handshake::{self, Card, Knock, PATIENCE};
use crate::members::Member;
use crate::seat::SavedSeat;
use crate::wire::{Condition, Wire, within};
use crate::{Error, NodeId, Secret, Service};

/// Opens a stream to a peer address.
pub type Network = Arc<dyn Fn(String) -> Opening + Send + Sync>;

/// Each complaint is logged once in this time, and so many at most.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
const COMPLAINTS_MAX: usize = 100;

pub(crate) struct Peers {
    pub network: Network,
    pub secret: Secret,
    pub seat: Arc<SavedSeat>,
    pub broker: String,
    pub advertised: String,
    pub known: Mutex<BTreeMap<NodeId, Known>>,
    pub complaints: Mutex<VecDeque<(Instant, String)>>,
}

pub(crate) struct Known {
    pub card: Card,
    /// As of its last answer to us.
    pub condition: Condition,
}

pub(crate) async fn open(
    network: &Network,
    secret: &Secret,
    address: &str,
    knock: &Knock,
) -> Result<(Wire, Card), Error> {
    let mut wire = Wire::new(within(PATIENCE, network(address.into())).await?);
    let card = handshake::knock(&mut wire, secret, knock).await?;
    Ok((wire, card))
}

impl Peers {
    pub fn card(&self) -> Card {
        let seat = self.seat.get();
        Card {
            node: seat.node,
            store: seat.store,
            cluster: seat.cluster,
            broker: self.broker.clone(),
            listed: seat.listed,
            advertised: self.advertised.clone(),
            release: env!("CARGO_PKG_VERSION").into(),
        }
    }

    /// Gives the card of a node that may become a member under this id.
    pub async fn meet(&self, node: NodeId, address: &str) -> Result<Card, Error> {
        let (_, card) = open(&self.network, &self.secret, address, &Knock::Meet).await?;
        let checked = card.check_is(node, card.store).and_then(|()| self.card().check_kin(&card));
        checked.map(|()| card).map_err(Error::Refused)
    }

    pub async fn call(
        &self,
        node: NodeId,
        member: &Member,
        service: Option<Service>,
    ) -> Result<Wire, Error> {
        let knock = Knock::Member { caller: self.card(), node, store: member.store, service };
        let (wire, card) = open(&self.network, &self.secret, &member.address, &knock).await?;
        self.note_card(card);
        Ok(wire)
    }

    pub fn note_card(&self, card: Card) {
        let mut known = self.known.lock();
        let condition = known.get(&card.node).map(|known| known.condition).unwrap_or_default();
        known.insert(card.node, Known { card, condition });
    }

    pub fn note_condition(&self, node: NodeId, condition: Condition) {
        self.known.lock().entry(node).and_modify(|known| known.condition = condition);
    }

    pub fn condition(&self, node: NodeId) -> Condition {
        self.known.lock().get(&node).map(|known| known.condition).unwrap_or_default()
    }

    /// Logs a fault that is likely to come again and again. It may quote a peer.
    pub fn complain(&self, complaint: String) {
        let mut recent = self.complaints.lock();
        while recent.pop_front_if(|(at, _)| at.elapsed() > COMPLAINT_INTERVAL).is_some() {}
        if recent.len() < COMPLAINTS_MAX && recent.iter().all(|(_, earlier)| *earlier != complaint)
        {
            warn!("{}", complaint.replace(char::is_control, " "));
            recent.push_back((Instant::now(), complaint));
        }
    }
}
