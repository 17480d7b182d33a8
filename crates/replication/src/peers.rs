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

use crate::abstention::Abstention;
use crate::applier::Applier;
use crate::error::refused;
use crate::handshake::{self, Card, Greeting, Knock, PATIENCE, Profile};
use crate::journal::Journal;
use crate::members::Member;
use crate::raft::{Id, id_before};
use crate::seat::SavedSeat;
use crate::wire::{Condition, Response, Wire, within};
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
    pub journal: Arc<Journal>,
    pub applier: Applier,
    pub abstention: Arc<Abstention>,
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
    /// The latest committed entry that it is known to have synced.
    pub held: Option<Id>,
}

pub(crate) async fn open(
    network: &Network,
    secret: &Secret,
    address: &str,
    knock: &Knock,
    profile: Option<Profile>,
) -> Result<(Wire, Greeting), Error> {
    let wire = Wire::new(within(PATIENCE, network(address.into())).await?);
    handshake::knock(wire, secret, knock, profile).await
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

    /// For a greeting to `other_end`, if it is known which node that is.
    pub fn profile(&self, other_end: Option<NodeId>) -> Profile {
        let applied = self.applier.progress().applied;
        let is_synced = applied.position <= self.journal.replica.durable();
        let other_end_held = other_end.and_then(|node| {
            let known = self.known.lock();
            let known = known.get(&node)?;
            Some((known.card.store, known.held?))
        });
        Profile {
            wall_clock: (self.wall_clock)(),
            flags: self.flags.clone(),
            damaged_places: self.journal.replica.reader().damage_record().place_count(),
            is_abstaining: self.abstention.is_on(),
            holds: id_before(applied).filter(|_| is_synced).map(Id::from),
            other_end_held,
        }
    }

    /// Holds what another node remembers of this one against the log.
    pub async fn check_own_log(&self, theirs: Option<&Profile>) -> Result<(), Error> {
        match theirs.and_then(|profile| profile.other_end_held) {
            Some((store, held)) if store == self.seat.get().store => {
                Ok(self.abstention.check_holds(held).await?)
            }
            _ => Ok(()),
        }
    }

    /// Gives the card and the level of a node that is a member under this id, or may become one.
    pub async fn meet(&self, node: NodeId, address: &str) -> Result<(Card, Level), Error> {
        let profile = Some(self.profile(Some(node)));
        let (_, greeting) =
            open(&self.network, &self.secret, address, &Knock::Meet, profile).await?;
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
        let profile = Some(self.profile(Some(node)));
        let (wire, greeting) =
            open(&self.network, &self.secret, &member.address, &knock, profile).await?;
        self.check_own_log(greeting.profile.as_ref()).await?;
        self.note_greeting(greeting);
        Ok(wire)
    }

    /// A refusal is an error.
    pub async fn receive_response(
        &self,
        node: NodeId,
        wire: &mut Wire,
        patience: Duration,
    ) -> Result<Response, Error> {
        let ((response, condition), space) = wire.receive_extended(patience).await?;
        if let Some(known) = self.known.lock().get_mut(&node) {
            known.condition = condition;
            known.space = space;
        }
        match response {
            Response::Refused(cause) => refused(cause),
            response => Ok(response),
        }
    }

    pub fn note_greeting(&self, Greeting { card, level, profile }: Greeting) {
        let mut known = self.known.lock();
        let (condition, space) =
            known.get(&card.node).map(|known| (known.condition, known.space)).unwrap_or_default();
        let same_store = known.get(&card.node).filter(|known| known.card.store == card.store);
        let held =
            same_store.and_then(|known| known.held).max(profile.as_ref().and_then(|it| it.holds));
        known.insert(
            card.node,
            Known { card, level, profile, greeted_at: Instant::now(), condition, space, held },
        );
    }

    /// `held` is committed, and the node has said that it has synced it.
    pub fn note_held(&self, node: NodeId, store: u64, held: Option<Id>) {
        if let Some(known) =
            self.known.lock().get_mut(&node).filter(|known| known.card.store == store)
        {
            known.held = known.held.max(held);
        }
    }

    /// The time since its last greeting.
    pub fn silence_of(&self, node: NodeId) -> Duration {
        self.known.lock().get(&node).map_or(Duration::MAX, |known| known.greeted_at.elapsed())
    }

    /// Reads its last profile. A node of the first release has none.
    pub fn profile_of<T>(&self, node: NodeId, read: impl FnOnce(&Profile) -> T) -> Option<T> {
        self.known.lock().get(&node)?.profile.as_ref().map(read)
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
