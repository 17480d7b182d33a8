//! The file that makes a directory a store: the format version, and the salt of its checksums.

use std::hash::{BuildHasher, RandomState};

use bytes::{Buf, BufMut};
use twox_hash::XxHash3_64;

use crate::error::During;
use crate::{Disk, StoreError};

pub(crate) const NAME: &str = "identity";
const MAGIC: &[u8; 8] = b"KEROLOX\n";
const SIZE: usize = 28;

/// Covers every file of the store, and the commands and tables in them.
const FORMAT_VERSION: u32 = 1;

/// A secret of the store's. Without it, a message body could pose as a log entry, and the files
/// of one store could pass for another's.
#[derive(Clone, Copy)]
pub(crate) struct Salt(pub u64);

/// Reads the salt. Only a store that `is_new` may be given one.
pub(crate) fn open(disk: &dyn Disk, is_new: bool) -> Result<Salt, StoreError> {
    match disk.has(NAME)? {
        true => read(disk),
        false if is_new => create(disk),
        false => Err(StoreError::Missing { path: disk.path(NAME) }),
    }
}

fn read(disk: &dyn Disk) -> Result<Salt, StoreError> {
    let mut bytes = [0; SIZE];
    disk.open(NAME).and_then(|file| file.read_at(&mut bytes, 0)).during("read", disk, NAME)?;
    let mut fields = &bytes[MAGIC.len()..];
    let (version, salt, checksum) = (fields.get_u32(), fields.get_u64(), fields.get_u64());
    if !bytes.starts_with(MAGIC) || checksum != XxHash3_64::oneshot(&bytes[..SIZE - 8]) {
        let cause = "its checksum does not match".into();
        return Err(StoreError::Damaged { path: disk.path(NAME), offset: 0, cause });
    }
    if version != FORMAT_VERSION {
        return Err(StoreError::Version { path: disk.path(NAME), found: version });
    }
    Ok(Salt(salt))
}

fn create(disk: &dyn Disk) -> Result<Salt, StoreError> {
    let salt = Salt(RandomState::new().hash_one(()));
    write(disk, salt).map(|()| salt)
}

pub(crate) fn write(disk: &dyn Disk, Salt(salt): Salt) -> Result<(), StoreError> {
    let mut bytes = MAGIC.to_vec();
    bytes.put_u32(FORMAT_VERSION);
    bytes.put_u64(salt);
    bytes.put_u64(XxHash3_64::oneshot(&bytes));
    disk.replace(NAME, &bytes).during("create", disk, NAME)
}
