//! The checkpoint: the state as of one place in the log, in an embedded key-value store (redb).
//!
//! State lives in two kinds of table. A [`Resident`] is wholly in memory and the checkpoint is its
//! copy. A [`Table`] lives in the checkpoint, and only its recent changes are in memory.

mod export;
mod pages;
mod resident;
mod table;

use std::fmt::Display;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use redb::{
    Database, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition,
    TableError,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use export::{Export, Pairs};
use pages::Pages;
pub(crate) use pages::Patience;
pub use resident::Resident;
pub use table::Table;

use crate::error::During;
use crate::store::Files;
use crate::{Cursor, Disk, File, StoreError};

pub(crate) const NAME: &str = "checkpoint";
pub(crate) const NEW_NAME: &str = "checkpoint.new";

/// Holds one value, the [`Mark`].
const MARK_TABLE: &str = "mark";

/// Enough for the trees' inner pages. The page cache holds the rest.
const CACHE_BYTES: usize = 16 << 20;

type Raw = &'static [u8];
type Saved = ReadOnlyTable<Raw, Raw>;
type Write = Box<dyn FnOnce(&mut redb::Table<'_, Raw, Raw>) -> redb::Result + Send>;
type Committed = Box<dyn FnOnce() -> Result<(), StoreError> + Send>;

#[derive(Clone)]
pub struct Checkpoint(Arc<Shared>);

struct Shared {
    database: Database,
    /// Dropped after the database, which writes as it closes, so the directory is still locked.
    disk: Arc<dyn Disk>,
}

/// The checkpoint that a store has open. This does not keep it open.
#[derive(Default)]
pub(crate) struct Latest(Mutex<Weak<Shared>>);

impl Latest {
    pub fn get(&self) -> Option<Checkpoint> {
        self.0.lock().upgrade().map(Checkpoint)
    }
}

/// The place in the log that a checkpoint has reached.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    pub cursor: Cursor,
    /// The nodes of a replicated log at that place. The store does not read this.
    pub members: Vec<u8>,
}

/// What one checkpoint writes. Gathering it is quick, and the work is done in the background.
#[derive(Default)]
pub struct Changes {
    writes: Vec<(&'static str, Write)>,
    after_commit: Vec<Committed>,
}

impl Checkpoint {
    pub(crate) fn open(files: &Files) -> Result<Self, StoreError> {
        let checkpoint = Self::open_or_create(files)?;
        *files.checkpoint.0.lock() = Arc::downgrade(&checkpoint.0);
        Ok(checkpoint)
    }

    fn open_or_create(files: &Files) -> Result<Self, StoreError> {
        let disk = &*files.disk;
        if disk.has(NAME)? {
            return Self::on(disk.open(NAME).during("open", disk, NAME)?, files);
        }
        // It gets its name only when whole, so one that cannot be opened is never a new one.
        let checkpoint = Self::create(files)?;
        checkpoint.commit(Changes::default(), &Mark::default())?;
        disk.rename(NEW_NAME, NAME).during("create", disk, NAME)?;
        Ok(checkpoint)
    }

    /// Makes an empty one under [`NEW_NAME`].
    pub(crate) fn create(files: &Files) -> Result<Self, StoreError> {
        let file = files.disk.create(NEW_NAME).and_then(|file| file.resize(0).map(|()| file));
        Self::on(file.during("create", &*files.disk, NEW_NAME)?, files)
    }

    fn on(file: Arc<dyn File>, files: &Files) -> Result<Self, StoreError> {
        let Files { disk, salt, reserve, patience, .. } = files.clone();
        let pages = Pages { file, salt, reserve, patience };
        let database = Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(pages);
        let database = database.map_err(|cause| failure(&*disk, cause))?;
        Ok(Self(Arc::new(Shared { database, disk })))
    }

    /// Reads every page that is in use, even redb's lists of free ones, which otherwise only a
    /// commit reads. It may write, and needs the only handle.
    pub(crate) fn verify(self) -> Result<(), StoreError> {
        let mut shared = Arc::into_inner(self.0).expect("a store that was just opened is unshared");
        shared.database.check_integrity().map(drop).map_err(|cause| failure(&*shared.disk, cause))
    }

    pub fn mark(&self) -> Result<Mark, StoreError> {
        self.mark_in(&self.check(self.0.database.begin_read())?)
    }

    fn mark_in(&self, transaction: &ReadTransaction) -> Result<Mark, StoreError> {
        let table: Saved = self.check(transaction.open_table(TableDefinition::new(MARK_TABLE)))?;
        let value = self.check(table.get(&[][..]))?;
        self.decode(self.check(value.ok_or("it says nothing of the log"))?.value())
    }

    /// Saves `changes` as the state up to `mark`, atomically. The log is durable that far.
    pub(crate) fn commit(&self, mut changes: Changes, mark: &Mark) -> Result<(), StoreError> {
        let mark = encode(mark);
        let put_mark: Write = Box::new(move |table| table.insert(&[][..], &mark[..]).map(drop));
        changes.writes.push((MARK_TABLE, put_mark));

        let mut transaction = self.check(self.0.database.begin_write())?;
        // Saves the allocator's state too, so that opening after a crash walks no tree.
        transaction.set_quick_repair(true);
        for (name, write) in changes.writes {
            self.check(write(
                &mut self.check(transaction.open_table(TableDefinition::new(name)))?,
            ))?;
        }
        self.check(transaction.commit())?;
        changes.after_commit.into_iter().try_for_each(|committed| committed())
    }

    /// A table as of the latest commit, if any has written to it.
    fn saved(&self, name: &str) -> Result<Option<Saved>, StoreError> {
        match self.check(self.0.database.begin_read())?.open_table(TableDefinition::new(name)) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            table => self.check(table).map(Some),
        }
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, StoreError> {
        self.check(postcard::from_bytes(bytes))
    }

    fn check<T>(&self, outcome: Result<T, impl Display>) -> Result<T, StoreError> {
        outcome.map_err(|cause| failure(&*self.0.disk, cause))
    }
}

fn failure(disk: &dyn Disk, cause: impl Display) -> StoreError {
    StoreError::Checkpoint { path: disk.path(NAME), cause: cause.to_string() }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types have no part that postcard cannot encode")
}
