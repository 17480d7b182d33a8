//! Bringing a node up to date that is behind the leader's retention.
//!
//! A snapshot is a checkpoint, and the retained entries up to it, since messages stay in the log.
//! Both travel in pieces of a few MiB. All of it is committed, so the receiver keeps the entries that it
//! has, or that an earlier attempt brought, whichever leader sent them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kerolox_message::Position;
use kerolox_store::{Cursor, Entries, Export, Incoming, Label, Mark, StoreError};
use openraft::type_config::alias::SnapshotMetaOf;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};
use tracing::info;

use crate::applier::Applier;
use crate::error::refused;
use crate::journal::{Journal, MESSAGE_BYTES};
use crate::link::Link;
use crate::raft::{Types, Vote, id_before};
use crate::wire::{Request, Response};
use crate::{Error, members};

/// Leaves the leader's disk and network to its clients, and still outruns them.
const BYTES_PER_SECOND_MAX: f64 = (256 << 20) as f64;

/// For each piece, and for the installing, which removes files and loads the state.
const PATIENCE: Duration = Duration::from_secs(10);
const INSTALL_PATIENCE: Duration = Duration::from_secs(120);

pub(crate) enum Snapshot {
    Held(Box<Export>),
    /// No other transfer can touch the slot until this is installed or dropped.
    Received(OwnedMutexGuard<Slot>, Mark),
}

impl Snapshot {
    pub fn into_received(self) -> io::Result<(Incoming, Mark, OwnedMutexGuard<Slot>)> {
        let Self::Received(mut slot, mark) = self else {
            return Err(io::ErrorKind::NotFound.into());
        };
        Ok((slot.incoming.take().ok_or(io::ErrorKind::NotFound)?, mark, slot))
    }
}

pub(crate) fn meta_of(mark: &Mark) -> Result<SnapshotMetaOf<Types>, Error> {
    let last_membership = members::decode_applied(&mark.members)?;
    Ok(openraft::SnapshotMeta { last_log_id: id_before(mark.cursor), last_membership })
}

/// Gives the answer to the last request, which installs it.
pub(crate) async fn send(
    link: &mut Link,
    vote: Vote,
    snapshot: Snapshot,
) -> Result<Response, Error> {
    let Snapshot::Held(mut export) = snapshot else { return refused("it is not this node's own") };
    let (journal, mark) = (link.own.journal.clone(), export.mark.clone());
    let (needed, end) = (link.own.applier.progress().needs.log_start, mark.cursor);
    let start =
        journal.read_repairing(move |journal| Ok(first_entry(journal, needed, end)?)).await?;

    let offered = link.call(&Request::Offer { start, end }, INSTALL_PATIENCE).await?;
    if let Response::ResumeAt(Some(mut next)) = offered {
        info!(
            bytes = end.position.0.saturating_sub(next.0),
            "sending a snapshot to node {}", link.node
        );
        while next < end.position {
            let started_at = Instant::now();
            let read = move |journal: &Journal| {
                Ok(journal.replica.read(|log| piece(log, next, end.position))?)
            };
            let (entries, after) = journal.read_repairing(read).await?;
            link.call(&Request::Entries(entries), PATIENCE).await?;
            let share = (after.0 - next.0) as f64 / BYTES_PER_SECOND_MAX;
            sleep_until(started_at + Duration::from_secs_f64(share)).await;
            next = after;
        }
        loop {
            let pairs;
            (pairs, export) =
                journal.offload(move |_| export.next_piece().map(|pairs| (pairs, export))).await?;
            let Some(pairs) = pairs else { break };
            link.call(&Request::State(pairs), PATIENCE).await?;
        }
    }
    link.call(&Request::Install { vote, mark }, INSTALL_PATIENCE).await
}

/// Where a snapshot's entries start. The term of the entry before is not known, and not needed.
fn first_entry(journal: &Journal, needed: Position, end: Cursor) -> Result<Cursor, StoreError> {
    let position = journal.replica.reader().segment_around(needed).0.max(journal.replica.start());
    if position >= end.position {
        return Ok(end);
    }
    let first = journal.replica.read(|entries| entries.header(position))?;
    Ok(Cursor { position, index: first.label.index, term: 0 })
}

type Piece = Vec<(Label, Bytes)>;

fn piece(
    log: &Entries<'_>,
    from: Position,
    end: Position,
) -> Result<(Piece, Position), StoreError> {
    let (mut entries, mut next) = (Vec::new(), from);
    while next < end.min(from + MESSAGE_BYTES) {
        let header = log.header(next)?;
        entries.push((header.label, log.payload(&header)?.into()));
        next = header.end().position;
    }
    Ok((entries, next))
}

/// The snapshot that is being received.
#[derive(Default)]
pub(crate) struct Slot {
    incoming: Option<Incoming>,
    /// Counts offers. Only the connection that made the latest may go on.
    offer: u64,
}

pub(crate) struct Receiver {
    journal: Arc<Journal>,
    applier: Applier,
    slot: Arc<Mutex<Slot>>,
}

impl Receiver {
    pub fn new(journal: Arc<Journal>, applier: Applier) -> Self {
        Self { journal, applier, slot: Arc::default() }
    }

    /// Gives the offer's number, and where its entries are to go on.
    pub async fn offer(
        &self,
        start: Cursor,
        end: Cursor,
    ) -> Result<(u64, Option<Position>), Error> {
        let mut slot = self.slot.clone().lock_owned().await;
        slot.offer += 1;
        let applied = self.applier.progress().applied;
        if applied.index >= end.index {
            return Ok((slot.offer, None));
        }
        // Old segments go now, as the disk need not have room for two logs.
        self.applier.foresee_log_start(start.position);
        let begin = move |journal: &Journal| {
            let wanted = start.position..=end.position;
            let incoming = match slot.incoming.take() {
                Some(mut earlier) if wanted.contains(&earlier.cursor().position) => {
                    earlier.resume(start.position).map(|()| earlier)?
                }
                earlier => {
                    drop(earlier);
                    let is_joint = wanted.contains(&applied.position);
                    journal.replica.receive(if is_joint { applied } else { start }, is_joint)?
                }
            };
            Ok((slot.offer, Some(slot.incoming.insert(incoming).cursor().position)))
        };
        self.journal.offload(begin).await
    }

    pub async fn add(
        &self,
        offer: u64,
        add: impl FnOnce(&mut Incoming) -> Result<(), StoreError> + Send + 'static,
    ) -> Result<(), Error> {
        let mut slot = self.slot_of(offer).await?;
        if self.journal.replica.space().room.is_full() {
            return refused(crate::inbound::DISK_FULL);
        }
        let add = move |_: &Journal| {
            // After a failure its files are in doubt, so it is not put back.
            let Some(mut incoming) = slot.incoming.take() else {
                return refused("no snapshot is begun");
            };
            add(&mut incoming)?;
            slot.incoming = Some(incoming);
            Ok(())
        };
        self.journal.offload(add).await
    }

    pub async fn finish(&self, offer: u64, mark: Mark) -> Result<Snapshot, Error> {
        let slot = self.slot_of(offer).await?;
        let reached = slot.incoming.as_ref().map(|incoming| incoming.cursor().position);
        // openraft ignores a snapshot that the node is past.
        let is_past = self.applier.progress().applied.index >= mark.cursor.index;
        match is_past || reached == Some(mark.cursor.position) {
            true => Ok(Snapshot::Received(slot, mark)),
            false => refused("the snapshot lacks entries"),
        }
    }

    /// Removes what is left of a snapshot that the log has overtaken.
    pub async fn tidy(&self) -> Result<(), StoreError> {
        let Ok(mut slot) = self.slot.clone().try_lock_owned() else { return Ok(()) };
        let applied = self.applier.progress().applied.position;
        let Some(stale) = slot.incoming.take_if(|incoming| incoming.cursor().position < applied)
        else {
            return Ok(());
        };
        self.journal.offload(move |_| stale.discard().inspect(|()| drop(slot))).await
    }

    async fn slot_of(&self, offer: u64) -> Result<OwnedMutexGuard<Slot>, Error> {
        let slot = self.slot.clone().lock_owned().await;
        if slot.offer == offer {
            Ok(slot)
        } else {
            refused("another snapshot has been offered since")
        }
    }
}
