//! Sharing a topic's queues out for consumers that leave that to the broker, and the switch that
//! has them pull or receive.

use std::ops::Range;

use kerolox_message::name;

use crate::Error;
use crate::clients::Clients;
use crate::command::Command;
use crate::groups::Groups;
use crate::ledger::Ledger;

const RECEIVERS_MAX: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Each member gets a run of neighbours.
    Average,
    /// Queues are dealt out in turn.
    Circle,
    /// Each member gets all, as when it broadcasts.
    Everything,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Share {
    Pull(Vec<u32>),
    /// From any queue: leases keep members apart.
    Receive,
}

#[derive(Clone)]
pub struct Assignments {
    ledger: Ledger,
    groups: Groups,
    clients: Clients,
}

impl Assignments {
    pub(crate) fn new(ledger: Ledger, groups: Groups, clients: Clients) -> Self {
        Self { ledger, groups, clients }
    }

    /// Has a group's members receive from a topic, or pull it. Both go on from the same offsets.
    pub async fn set_receiving(
        &self,
        group: &str,
        topic: &str,
        receives: bool,
    ) -> Result<(), Error> {
        if topic.starts_with(name::RETRY_PREFIX) {
            return Err(Error::Forbidden("a retry topic is always pulled; name another".into()));
        }
        let topic = self.ledger.state().catalog.topic(topic)?.id;
        let id = self.groups.ensure(group).await?;
        if receives && self.ledger.state().progress.receiver_count() >= RECEIVERS_MAX {
            return Err(Error::Limit { things: "subscriptions in POP mode", limit: RECEIVERS_MAX });
        }
        self.ledger.commit([Command::SetReceiving { group: id, topic, receives }]).await?;
        self.clients.notify([group.into()]);
        Ok(())
    }

    /// Gives `None` while the topic does not exist, or a client that is to pull is not a member.
    pub fn share(
        &self,
        group: &str,
        topic: &str,
        client: &str,
        strategy: Strategy,
    ) -> Option<Share> {
        let queues = {
            let state = self.ledger.state();
            let topic = state.catalog.find_topic(topic)?;
            let group = state.catalog.find_group(group);
            if strategy == Strategy::Everything {
                return Some(Share::Pull((0..topic.config.read_queues).collect()));
            }
            if group.is_some_and(|group| state.progress.receives(group.id, topic.id)) {
                return Some(Share::Receive);
            }
            topic.config.read_queues
        };
        let members = self.clients.member_ids(group);
        let place = members.iter().position(|id| **id == *client)? as u32;
        Some(Share::Pull(match strategy {
            Strategy::Circle => (place..queues).step_by(members.len()).collect(),
            _ => run_of(place, members.len() as u32, queues).collect(),
        }))
    }
}

/// The first members get one more, if the queues do not divide evenly.
fn run_of(place: u32, members: u32, queues: u32) -> Range<u32> {
    let start = |place: u32| place * (queues / members) + place.min(queues % members);
    start(place)..start(place + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_cover_the_queues_and_the_first_are_the_longer() {
        assert_eq!([0, 1, 2].map(|place| run_of(place, 3, 8)), [0..3, 3..6, 6..8]);
        assert_eq!([0, 1, 2].map(|place| run_of(place, 3, 2)), [0..1, 1..2, 2..2]);
    }
}
