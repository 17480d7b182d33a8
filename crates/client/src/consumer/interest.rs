//! What a consumer wants to read. No I/O here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::filter::Filter;
use crate::Queue;
use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub enum Interest {
    /// A share of each of these topics, as a member of the group.
    Topics(BTreeMap<String, Arc<Filter>>),
    /// Just these queues. The group's members do not know of this consumer.
    Queues(BTreeSet<Queue>, Arc<Filter>),
}

impl Interest {
    /// Sets or removes a topic's filter, and returns the one it had.
    pub fn set_filter(
        &mut self,
        topic: &str,
        filter: Option<Arc<Filter>>,
    ) -> Result<Option<Arc<Filter>>> {
        match (self, filter) {
            (Self::Topics(topics), Some(filter)) => Ok(topics.insert(topic.into(), filter)),
            (Self::Topics(topics), None) => Ok(topics.remove(topic)),
            (Self::Queues(..), _) => Err(mixed()),
        }
    }

    pub fn assign(&mut self, queues: BTreeSet<Queue>) -> Result<()> {
        let Self::Queues(assigned, _) = self else { return Err(mixed()) };
        *assigned = queues;
        Ok(())
    }

    pub fn filter(&self, topic: &str) -> Option<&Arc<Filter>> {
        match self {
            Self::Topics(topics) => topics.get(topic),
            Self::Queues(_, all) => Some(all),
        }
    }

    pub fn topics(&self) -> BTreeSet<&str> {
        match self {
            Self::Topics(topics) => topics.keys().map(String::as_str).collect(),
            Self::Queues(queues, _) => queues.iter().map(Queue::topic).collect(),
        }
    }
}

pub fn mixed() -> Error {
    Error::invalid("a consumer either subscribes or is assigned queues; start one for each")
}
