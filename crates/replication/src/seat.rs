//! What a node remembers of its place in a cluster, beside the log.

use std::sync::Arc;

use kerolox_store::{Replica, StoreError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::raft::Vote;
use crate::{NodeId, PeerList};

/// Part of the storage format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub node: NodeId,
    /// Chosen at random for this data directory.
    pub store: u64,
    /// The `store` of the node that founded the cluster. `None` until this node is part of one.
    pub cluster: Option<u64>,
    /// The peers that the node was last started with.
    pub listed: PeerList,
    pub vote: Option<Vote>,
}

/// The seat as it is on disk.
pub(crate) struct SavedSeat {
    replica: Arc<Replica>,
    seat: Mutex<Seat>,
    /// Held through a write, so that reading never waits for the disk.
    writing: Mutex<()>,
}

impl SavedSeat {
    pub fn new(replica: Arc<Replica>, seat: Seat) -> Arc<Self> {
        Arc::new(Self { replica, seat: Mutex::new(seat), writing: Mutex::default() })
    }

    pub fn get(&self) -> Seat {
        self.seat.lock().clone()
    }

    pub async fn change(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Seat) + Send + 'static,
    ) -> Result<(), StoreError> {
        let saved = self.clone();
        let write = move || {
            let _writing = saved.writing.lock();
            let mut seat = saved.get();
            change(&mut seat);
            saved.replica.save_seat(&seat).map(|()| *saved.seat.lock() = seat)
        };
        self.replica.disk().offload(write).await
    }

    /// Joins a cluster, unless the node is in one. Says whether it is in this one.
    pub async fn join(self: &Arc<Self>, cluster: u64) -> Result<bool, StoreError> {
        if self.get().cluster.is_none() {
            self.change(move |seat| seat.cluster = seat.cluster.or(Some(cluster))).await?;
        }
        Ok(self.get().cluster == Some(cluster))
    }
}
