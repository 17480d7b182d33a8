//! Opening a directory as a store.

use std::sync::Arc;

use kerolox_message::Position;

use crate::checkpoint::{self, Latest, Patience};
use crate::error::During;
use crate::identity::{self, Salt};
use crate::log::{Segments, Shelf};
use crate::reserve::Reserve;
use crate::{Changes, Checkpoint, Cursor, Disk, LogReader, Mark, StoreError, replica};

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
    pub checkpoint: Arc<Latest>,
}

impl Files {
    pub fn new(disk: Arc<dyn Disk>, segments: Arc<Segments>, salt: Salt, reserve: Reserve) -> Self {
        let (reserve, patience, checkpoint) = (reserve.into(), Arc::default(), Arc::default());
        Self { disk, segments, salt, reserve, patience, checkpoint }
    }
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self, StoreError> {
        let segments = Arc::new(Segments::on(disk.clone(), Shelf::Live)?);
        let has_checkpoint = disk.has(checkpoint::NAME)?;
        let salt = identity::open(&*disk, !has_checkpoint && segments.first().is_none())?;
        // The identity is durable before anything that depends on it, whichever process made it.
        disk.sync().during("sync", &*disk, "")?;
        let files = Files::new(disk.clone(), segments, salt, Reserve::open(&*disk)?);
        replica::finish_install(&files)?;
        Ok(Self { checkpoint: Checkpoint::open(&files)?, files })
    }

    /// Has the log of a new store begin at `position`, as if all before it had been trimmed.
    pub fn begin_at(&self, position: Position) -> Result<(), StoreError> {
        let segments = &self.files.segments;
        assert!(segments.first().is_none(), "the log has begun already");
        segments.check("create", position, segments.create(position))?;
        let cursor = Cursor { position, ..Cursor::default() };
        self.checkpoint.commit(Changes::default(), &Mark { cursor, members: Vec::new() })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub fn reader(&self) -> LogReader {
        LogReader(self.files.segments.clone())
    }
}
