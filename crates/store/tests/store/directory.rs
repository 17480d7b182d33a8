//! The store on a real file system.

use std::sync::Arc;

use kerolox_store::{Directory, Flush, Store, StoreError};

use crate::journal::{Journal, Note, busy, notes};

#[test]
fn a_directory_is_made_locked_and_read_back() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("two/levels");
    let open = || Journal::open_on(Arc::new(Directory::lock(&path)?), busy(Flush::Sync));
    let mut expected = notes(0..40, 1000);
    expected.push(Note { id: 40, size: 10, keeps: Some(20) });

    let journal = open().unwrap();
    journal.add(&expected);
    assert!(matches!(open(), Err(StoreError::InUse { directory }) if directory == path));
    drop(journal);
    assert_eq!(open().unwrap().checked_notes(), expected);
}

/// The checkpoint writes to its file when its last handle goes.
#[test]
fn the_lock_lasts_as_long_as_any_handle_on_the_checkpoint() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(Arc::new(Directory::lock(directory.path()).unwrap())).unwrap();
    let checkpoint = store.checkpoint().clone();
    drop(store);
    assert!(matches!(Directory::lock(directory.path()), Err(StoreError::InUse { .. })));
    drop(checkpoint);
    Directory::lock(directory.path()).unwrap();
}
