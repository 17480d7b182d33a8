//! Where a message is: every copy that has its unique id, and the messages that are held.

use kerolox_message::{Position, QueueOffset, Record, Timestamp, property};

use crate::index::Found;
use crate::ledger::Ledger;
use crate::query::{ALWAYS, Queries};
use crate::state::{Held, KeyHash, Reason};
use crate::{Error, Name};

/// Of the queued copies of one id, and again of its held ones. The newest are given.
const COPIES_MAX: usize = 128;

/// A listing of held messages looks at no more than this many.
const TURNS_MAX: usize = 4096;

/// One record of a message.
pub struct Sighting {
    found: Found,
    pub state: Whereabouts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// With the groups that have received it, and have other leases open in its queue. Each has
    /// the number of its deliveries, or `None` if it has acknowledged this one.
    Queued {
        receivers: Vec<(Name, Option<u32>)>,
    },
    Timed {
        due: Timestamp,
    },
    /// It is next checked at `due`.
    Half {
        due: Timestamp,
        checks: u32,
    },
    /// It is dropped at `due`.
    Undecided {
        due: Timestamp,
    },
    /// It was held: a later copy has taken its place, or else it was rolled back or recalled.
    Ended,
}

impl Sighting {
    /// It has no body.
    pub fn record(&self) -> Record<'_> {
        self.found.record()
    }
}

/// Which held messages to list.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Half messages, or else timers and retries.
    pub are_halves: bool,
    pub topic: Option<String>,
    /// A due time and a position.
    pub from: [u64; 2],
    pub limit: usize,
}

impl Queries {
    /// The copies of the message with a unique id, or else of the one at a position, oldest first.
    pub async fn track(&self, id: String, at: Option<Position>) -> Result<Vec<Sighting>, Error> {
        let track = move |ledger: &Ledger| {
            let mut all = ledger.copies(&id)?;
            if let Some(position) = at.filter(|_| all.is_empty()) {
                let found = match ledger.view(position) {
                    Err(Error::NoMessage(_)) => return Ok(all),
                    found => found?.without_body(),
                };
                let record = found.record();
                all = ledger
                    .copies(record.properties.get(property::UNIQUE_ID).unwrap_or_default())?;
                if all.iter().all(|copy| copy.record().position != record.position) {
                    all.extend(match ledger.shared.held.get(record.position)? {
                        Some(held) => holding(held, found),
                        None => Some(ledger.queued(found)),
                    });
                }
            }
            all.sort_by_cached_key(|copy| copy.record().position);
            Ok(all)
        };
        self.ledger.blocking(track).await
    }

    /// In the order in which they fall due, with where to go on from if there may be more.
    pub async fn held(&self, wanted: Wanted) -> Result<(Vec<Sighting>, Option<[u64; 2]>), Error> {
        let list = move |ledger: &Ledger| {
            let id_of = |name| ledger.state().catalog.topic(name).map(|topic| topic.id);
            let topic = wanted.topic.as_deref().map(id_of).transpose()?;
            let is_wanted = |held: &Held| {
                let is_half = matches!(held.reason, Reason::Half { .. } | Reason::Undecided);
                is_half == wanted.are_halves
                    && topic.is_none_or(|topic| topic == held.queue.topic)
                    && ledger.state().catalog.has_topic(held.queue.topic)
            };
            let (index, mut all) = (&ledger.shared.held, Vec::new());
            for (count, turn @ [_, id]) in (0..).zip(index.turns(wanted.from, TURNS_MAX + 1)?) {
                if count == TURNS_MAX || all.len() == wanted.limit.min(COPIES_MAX) {
                    return Ok((all, Some(turn)));
                }
                let id = Position(id);
                match ledger.read_held(|| index.get(id)?.filter(is_wanted).ok_or(Error::NoTimer)) {
                    Ok((held, found)) => all.extend(holding(held, found.without_body())),
                    Err(Error::NoTimer) => {}
                    Err(cause) => return Err(cause),
                }
            }
            Ok((all, None))
        };
        self.ledger.blocking(list).await
    }
}

/// The copy of a leased message is the broker's own affair.
fn holding(Held { reason, due, .. }: Held, found: Found) -> Option<Sighting> {
    let state = match reason {
        Reason::Timed => Whereabouts::Timed { due },
        Reason::Half { checks } => Whereabouts::Half { due, checks },
        Reason::Undecided => Whereabouts::Undecided { due },
        Reason::Leased { .. } => return None,
    };
    Some(Sighting { found, state })
}

/// These may wait for the disk.
impl Ledger {
    fn copies(&self, id: &str) -> Result<Vec<Sighting>, Error> {
        let has_id = |record: &Record<'_>| record.properties.get(property::UNIQUE_ID) == Some(id);
        let held = self.find_with(KeyHash::of_held(id), ALWAYS, COPIES_MAX, |position| {
            let found = self.read_indexed(position)?.filter(|found| has_id(&found.record()));
            Ok(found.map(Found::without_body))
        })?;
        let mut all = Vec::new();
        for found in held {
            let position = found.record().position;
            match self.shared.held.lying_within(position..position + 1, 1)?.pop() {
                Some(held) => all.extend(holding(held, found.at(held.id))),
                None if self.is_outlived(&found.record()) => {}
                None => all.push(Sighting { found, state: Whereabouts::Ended }),
            }
        }
        // A record that retention has moved is still known by its first position.
        let living = Vec::from_iter(all.iter().filter(|it| it.state != Whereabouts::Ended));
        let living = Vec::from_iter(living.iter().map(|it| it.record().stored_at));
        all.retain(|it| it.state != Whereabouts::Ended || !living.contains(&it.record().stored_at));

        // These come second, so that a release between the two looks is not missed.
        let queued = self.find_with(KeyHash::of_id(id), ALWAYS, COPIES_MAX, |position| {
            Ok(self.resolve_if(position, has_id)?.map(Found::without_body))
        })?;
        all.extend(queued.into_iter().map(|found| self.queued(found)));
        Ok(all)
    }

    /// Whether the copy that a hold may have left is gone by now, so that its end is not known.
    fn is_outlived(&self, record: &Record<'_>) -> bool {
        let state = self.state();
        state.catalog.find_topic(record.topic).is_none_or(|topic| {
            let queue = state.queues.get(topic.id.queue(record.queue));
            queue.min > QueueOffset(0) && queue.floor.stored_at >= record.stored_at
                || queue.min > QueueOffset(0) && queue.min == queue.max
        })
    }

    fn queued(&self, found: Found) -> Sighting {
        let (Record { topic, queue, offset, .. }, state) = (found.record(), self.state());
        let queue = state.catalog.find_topic(topic).map(|topic| topic.id.queue(queue));
        let readers = queue
            .into_iter()
            .flat_map(|queue| state.progress.groups_of(queue.topic).map(move |it| (it, queue)));
        let receivers = readers.filter_map(|reader| {
            let window = state.progress.leases.window(reader).filter(|it| offset < it.next)?;
            let deliveries = window.leases.get(&offset).map(|lease| lease.deliveries);
            Some((state.catalog.group_name(reader.0)?.clone(), deliveries))
        });
        Sighting { state: Whereabouts::Queued { receivers: receivers.collect() }, found }
    }
}
