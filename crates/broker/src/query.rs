//! Finding messages for people: by position, and by key or unique id.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use kerolox_message::{Position, Record, Timestamp, property};

use crate::Error;
use crate::index::Found;
use crate::ledger::Ledger;
use crate::load::former_position;
use crate::pull::MESSAGES_MAX;
use crate::state::KeyHash;

/// An answer ends with the message that takes it to this size.
const BYTES_MAX: usize = 8 << 20;

pub(crate) const ALWAYS: RangeInclusive<Timestamp> = Timestamp(0)..=Timestamp(u64::MAX);

#[derive(Clone, Debug)]
pub struct Query {
    pub topic: String,
    /// One of a message's keys, or its unique id.
    pub key: String,
    pub stored: RangeInclusive<Timestamp>,
    pub messages_max: usize,
}

#[derive(Debug)]
pub struct Matches {
    /// The newest that match, oldest first, as a pull gives them.
    pub records: Vec<u8>,
    /// The index has every message up to here.
    pub indexed_at: Timestamp,
    pub indexed_through: Position,
}

#[derive(Clone)]
pub struct Queries {
    pub(crate) ledger: Ledger,
}

impl Queries {
    pub(crate) fn new(ledger: Ledger) -> Self {
        Self { ledger }
    }

    /// The record of the message whose receipt or delivery named this position.
    pub async fn view(&self, position: Position, topic: Option<&str>) -> Result<Vec<u8>, Error> {
        let found = self.ledger.blocking(move |ledger| ledger.view(position)).await?;
        check_topic(&found.record(), topic)?;
        Ok(self.ledger.outgoing([&found]))
    }

    /// The topic of the message that is, or was held, at a position. Access is judged by this, and
    /// not by the topic that a request gives with the position.
    pub async fn topic_at(&self, position: Position) -> Result<String, Error> {
        self.ledger.blocking(move |ledger| Ok(ledger.view(position)?.record().topic.into())).await
    }

    pub async fn by_key(&self, query: Query) -> Result<Matches, Error> {
        let Query { topic, key, stored, messages_max } = query;
        let (hash, indexed_at, indexed_through) = {
            let state = self.ledger.state();
            let hash = KeyHash::of(state.catalog.topic(&topic)?.id, &key);
            (hash, state.keys.latest(), state.extent().end)
        };
        let search = move |ledger: &Ledger| {
            let is_wanted = |record: &Record<'_>| {
                let keys = record.properties.get(property::KEYS).unwrap_or_default().split(' ');
                let mut names = keys.chain(record.properties.get(property::UNIQUE_ID));
                record.topic == topic && names.any(|name| name == key)
            };
            let (mut found, limit) = (Vec::new(), messages_max.clamp(1, MESSAGES_MAX));
            for hash in [hash, KeyHash::of_id(&key)] {
                found.extend(ledger.find(hash, stored.clone(), limit, is_wanted)?);
            }
            found.sort_by_cached_key(|found| Reverse(found.record().position));
            found.dedup_by_key(|found| found.record().position);
            let mut bytes = 0;
            let fits = |found: &&Found| {
                let before = bytes;
                bytes += found.size();
                before < BYTES_MAX
            };
            let newest = Vec::from_iter(found.iter().take(limit).take_while(fits));
            Ok(ledger.outgoing(newest.into_iter().rev()))
        };
        Ok(Matches { records: self.ledger.blocking(search).await?, indexed_at, indexed_through })
    }
}

/// Checks that a message is of the topic that a client takes it to be of. Clients leave the
/// namespace out of that name, and know a retry by its first topic.
pub(crate) fn check_topic(record: &Record<'_>, named: Option<&str>) -> Result<(), Error> {
    let Some(named) = named else { return Ok(()) };
    let is_named = |topic: &str| {
        topic.strip_suffix(named).is_some_and(|rest| rest.is_empty() || rest.ends_with('%'))
    };
    let earlier = [property::RETRY_TOPIC, property::REAL_TOPIC].into_iter();
    if is_named(record.topic) || earlier.filter_map(|key| record.properties.get(key)).any(is_named)
    {
        return Ok(());
    }
    Err(Error::BadParameter(format!("that id is not of a message in {named:?}; check the topic")))
}

/// These may wait for the disk.
impl Ledger {
    /// The message at a position, or the one that is or was held there.
    pub(crate) fn view(&self, position: Position) -> Result<Found, Error> {
        let missing = || Error::NoMessage(position);
        let held = || self.shared.held.get(position)?.ok_or_else(missing);
        let is_copy = |record: &Record<'_>| record.prepared_position == position;
        match self.resolve(position) {
            Err(Error::NoMessage(_)) => {}
            found => return found,
        }
        match self.read_held(held) {
            Err(Error::NoMessage(_)) => {}
            found => return Ok(found?.1),
        }
        self.find(KeyHash::of_origin(position), ALWAYS, 1, is_copy)?.pop().ok_or_else(missing)
    }

    /// The message that lay at a position in the store that this one was imported from.
    pub(crate) fn find_imported(&self, former: Position) -> Result<Option<Found>, Error> {
        let is_it = |record: &Record<'_>| former_position(record) == Some(former);
        Ok(self.find(KeyHash::of_origin(former), ALWAYS, 1, is_it)?.pop())
    }

    /// The newest retained messages that the index has under `hash`, newest first.
    fn find(
        &self,
        hash: KeyHash,
        stored: RangeInclusive<Timestamp>,
        limit: usize,
        is_wanted: impl Fn(&Record<'_>) -> bool,
    ) -> Result<Vec<Found>, Error> {
        let is_match =
            |record: &Record<'_>| stored.contains(&record.stored_at) && is_wanted(record);
        self.find_with(hash, stored.clone(), limit, |at| Ok(self.resolve_if(at, is_match)?))
    }

    /// The same, where `read` says what lies at each candidate's position.
    pub(crate) fn find_with(
        &self,
        hash: KeyHash,
        stored: RangeInclusive<Timestamp>,
        limit: usize,
        read: impl Fn(Position) -> Result<Option<Found>, Error>,
    ) -> Result<Vec<Found>, Error> {
        let (mut open, extent) = {
            let state = self.state();
            (state.keys.open_chunk(hash), state.extent())
        };
        let (mut found, mut bytes, mut before) = (Vec::new(), 0, extent.end);
        loop {
            let earlier = [hash.bucket(), extent.start.0]..[hash.bucket(), before.0];
            let chunk = match open.take() {
                None if !earlier.is_empty() => self.shared.keys.last(earlier)?.map(|pair| pair.1),
                open => open,
            };
            let Some(chunk) = chunk.filter(|chunk| chunk.latest >= *stored.start()) else {
                return Ok(found);
            };
            for position in chunk.candidates(hash).take_while(|_| chunk.earliest <= *stored.end()) {
                // A message may have one key twice.
                if std::mem::replace(&mut before, position) == position {
                    continue;
                }
                let Some(message) = read(position)? else { continue };
                bytes += message.size();
                found.push(message);
                if found.len() == limit || bytes >= BYTES_MAX {
                    return Ok(found);
                }
            }
            before = chunk.first;
        }
    }

    fn outgoing<'a>(&self, messages: impl IntoIterator<Item = &'a Found>) -> Vec<u8> {
        let mut records = Vec::new();
        for found in messages {
            let store_host = self.settings.store_host;
            Record { store_host, ..found.record() }.write(&mut records);
        }
        records
    }
}
