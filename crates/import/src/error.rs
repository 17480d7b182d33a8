//! Why an import stops.

use std::io;
use std::path::{Path, PathBuf};

use kerolox_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is in use; stop the Java broker first")]
    InUse(PathBuf),
    #[error(
        "{0} is missing; give --from the Java broker's storePathRootDir, with all that is in it"
    )]
    Missing(PathBuf),
    #[error(
        "{0} has no commit log, though its queues have messages; give -c the broker.conf that \
         sets storePathCommitLog"
    )]
    NoCommitLog(PathBuf),
    #[error("{path} holds {what}, which cannot be imported; {remedy}")]
    Unreadable { path: PathBuf, what: String, remedy: &'static str },
    #[error(
        "{path} is damaged at byte {offset}: {cause}; import a replica's store or a backup, or \
         move live instead"
    )]
    Damaged { path: PathBuf, offset: u64, cause: String },
    #[error("{path} is damaged: {cause}; repair it, or import a replica's store or a backup")]
    DamagedConfig { path: PathBuf, cause: String },
    #[error(
        "{path} disagrees with the commit log about the message at offset {offset}; start and stop \
         the Java broker once, so that it repairs its queues"
    )]
    Disagrees { path: PathBuf, offset: u64 },
    #[error("{0} is not empty; give a new or an empty --data-dir")]
    NotEmpty(PathBuf),
    #[error("{0} overlaps the Java broker's store, which is never written to; give another")]
    Inside(PathBuf),
    #[error("{path} has {free_mib} MiB free, and the import needs {needed_mib}; free some space")]
    NoSpace { path: PathBuf, free_mib: u64, needed_mib: u64 },
    #[error(
        "{0} holds an import that has not finished; wait for it, or run `kerolox import` again"
    )]
    Unfinished(PathBuf),
    #[error("what was imported differs from the Java broker's {0}; check the disk, and try again")]
    Unverified(String),
    #[error("cannot {action} {path}: {cause}; check the disk and the permissions")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Broker(#[from] kerolox_broker::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Names the file in an I/O error.
pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.into(), cause }
}
