//! Opening connections to other nodes, and what this one has learnt of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kerolox_message::Timestamp;
use kerolox_remoting::stream::Opening;
use kerolox_store::{Level, NodeFlags, Space};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::handshake::{self, Card, Greeting, Knock, PATIENCE, Profile};
use crate::members::Member;
use crate::seat::SavedSeat;
use crate::wire::{Condition, Wire, within};
use crate::{Error, NodeId, Secret, Service};

/// Opens a stream to a peer address.
pub type Network = Arc<dyn Fn(String) -> Opening + Send + Sync>;

/// Reads this machine's wall clock.
pub type WallClock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// Each complaint is logged once in this time, and so many at most.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
const COMPLAINTS_MAX: usize = 100;

pub(crate) struct Peers {
    pub network: Network,
    pub secret: Secret,
    pub seat: Arc<SavedSeat>,
    pub broker: String,
    pub advertised: String,
    pub flags: NodeFlags,
    pub wall_clock: WallClock,
    pub known: Mutex<BTreeMap<NodeId, Known>>,
    pub complaints: Mutex<VecDeque<(Instant, String)>>,
}

pub(crate) struct Known {
    pub card: Card,
    /// These two are as of its last handshake, which ended at `greeted_at`.
    pub level: Level,
    pub profile: Option<Profile>,
    pub greeted_at: Instant,
    /// These two are as of its last answer to us.
    pub condition: Condition,
    pub space: Option<Space>,
}

pub(crate) async fn open(
    network: &Network,
    secret: &Secret,
    address: &str,
    knock: &Knock,
    profile: Option<Profile>,
) -> Result<(Wire, Greeting), Error> {
    let mut wire = Wire::new(within(PATIENCE, network(address.into())).await?);
    let greeting = handshake::knock(&mut wire, secret, knock, profile).await?;
    Ok((wire, greeting))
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

    pub fn profile(&self) -> Profile {
        Profile { wall_clock: (self.wall_clock)(), flags: self.flags.clone() }
    }

    /// Gives the card and the level of a node that is a member under this id, or may become one.
    pub async fn meet(&self, node: NodeId, address: &str) -> Result<(Card, Level), Error> {
        let (_, greeting) = open(&self.network, &self.secret, address, &Knock::Meet, None).await?;
        let (card, level) = (greeting.card.clone(), greeting.level);
        card.check_is(node, card.store)
            .and_then(|()| self.card().check_kin(&card))
            .map_err(Error::Refused)?;
        self.note_greeting(greeting);
        Ok((card, level))
    }

    pub async fn call(
        &self,
        node: NodeId,
        member: &Member,
        service: Option<Service>,
    ) -> Result<Wire, Error> {
        let knock = Knock::Member { caller: self.card(), node, store: member.store, service };
        let profile = Some(self.profile());
        let (wire, greeting) =
            open(&self.network, &self.secret, &member.address, &knock, profile).await?;
        self.note_greeting(greeting);
        Ok(wire)
    }

    pub fn note_greeting(&self, Greeting { card, level, profile }: Greeting) {
        let mut known = self.known.lock();
        let (condition, space) =
            known.get(&card.node).map(|known| (known.condition, known.space)).unwrap_or_default();
        known.insert(
            card.node,
            Known { card, level, profile, greeted_at: Instant::now(), condition, space },
        );
    }

    pub fn note_condition(&self, node: NodeId, condition: Condition, space: Option<Space>) {
        if let Some(known) = self.known.lock().get_mut(&node) {
            known.condition = condition;
            known.space = space;
        }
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
