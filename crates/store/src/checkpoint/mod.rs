//! The checkpoint: the state as of one place in the log, in an embedded key-value store (redb).
//!
//! State lives in two kinds of table. A [`Resident`] is wholly in memory and the checkpoint is its
//! copy. A [`Table`] lives in the checkpoint, and only its recent changes are in memory.

mod pages;
mod resident;
mod table;

use std::fmt::Display;
use std::sync::Arc;

use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use pages::Pages;
pub(crate) use pages::Patience;
pub use resident::Resident;
pub use table::Table;

use crate::error::During;
use crate::identity::Salt;
use crate::log::Cursor;
use crate::reserve::Reserve;
use crate::{Disk, StoreError};

pub(crate) const NAME: &str = "checkpoint";
const NEW_NAME: &str = "checkpoint.new";

/// Holds one value: where replay starts.
const CURSOR_TABLE: &str = "cursor";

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

/// What one checkpoint writes. Gathering it is quick, and the work is done in the background.
#[derive(Default)]
pub struct Changes {
    writes: Vec<(&'static str, Write)>,
    after_commit: Vec<Committed>,
}

impl Checkpoint {
    pub(crate) fn open(
        disk: &Arc<dyn Disk>,
        exists: bool,
        salt: Salt,
        reserve: &Arc<Reserve>,
        patience: &Arc<Patience>,
    ) -> Result<Self, StoreError> {
        let file = match exists {
            true => disk.open(NAME),
            false => disk.create(NEW_NAME).and_then(|file| file.resize(0).map(|()| file)),
        };
        let file = file.during("open", &**disk, NAME)?;
        let pages = Pages { file, salt, reserve: reserve.clone(), patience: patience.clone() };
        let database = Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(pages);
        let database = database.map_err(|cause| failure(&**disk, cause))?;
        let checkpoint = Self(Arc::new(Shared { database, disk: disk.clone() }));
        if !exists {
            // It gets its name only when whole, so one that cannot be opened is never a new one.
            checkpoint.commit(Changes::default(), Cursor::default())?;
            disk.rename(NEW_NAME, NAME).during("create", &**disk, NAME)?;
        }
        Ok(checkpoint)
    }

    pub(crate) fn cursor(&self) -> Result<Cursor, StoreError> {
        let saved = self.saved(CURSOR_TABLE)?;
        let value = saved.as_ref().map(|saved| saved.get(&[][..])).transpose();
        let value = self.check(value)?.flatten();
        self.decode(self.check(value.ok_or("it says nothing of the log"))?.value())
    }

    /// Saves `changes` as the state up to `cursor`, atomically. The log is durable that far.
    pub(crate) fn commit(&self, mut changes: Changes, cursor: Cursor) -> Result<(), StoreError> {
        let cursor = encode(&cursor);
        let put_cursor: Write = Box::new(move |table| table.insert(&[][..], &cursor[..]).map(drop));
        changes.writes.push((CURSOR_TABLE, put_cursor));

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

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types have no part that postcard cannot encode")
}
