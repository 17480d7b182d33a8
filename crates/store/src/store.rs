//! Opening a directory as a store.

use std::sync::Arc;

use crate::checkpoint::{self, Patience};
use crate::error::During;
use crate::identity::{self, Salt};
use crate::log::{Segments, Shelf};
use crate::reserve::Reserve;
use crate::{Checkpoint, Disk, LogReader, StoreError, replica};

/// A store that is open but not yet recovered. It goes on as the log of a single node, by
/// [`Store::start`], or as a [`Replica`](crate::Replica).
pub struct Store {
    pub(crate) files: Files,
    pub(crate) checkpoint: Checkpoint,
}

/// What every writer of the directory needs.
#[derive(Clone)]
pub(crate) struct Files {
    pub disk: Arc<dyn Disk>,
    pub segments: Arc<Segments>,
    pub salt: Salt,
    pub reserve: Arc<Reserve>,
    pub patience: Arc<Patience>,
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self, StoreError> {
        let segments = Arc::new(Segments::on(disk.clone(), Shelf::Live)?);
        let has_checkpoint = disk.has(checkpoint::NAME)?;
        let salt = identity::open(&*disk, !has_checkpoint && segments.first().is_none())?;
        // The identity is durable before anything that depends on it, whichever process made it.
        disk.sync().during("sync", &*disk, "")?;
        let reserve = Arc::new(Reserve::open(&*disk)?);
        let files = Files { disk, segments, salt, reserve, patience: Arc::default() };
        replica::finish_install(&files)?;
        Ok(Self { checkpoint: Checkpoint::open(&files)?, files })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub fn reader(&self) -> LogReader {
        LogReader(self.files.segments.clone())
    }
}
