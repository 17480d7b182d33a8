//! An entry's header.
//!
//! ```text
//! magic 3 | kind 1 | payload length 4 | term 8 | index 8 | durable 8 | payload checksum 8 | checksum 8
//! ```
//!
//! The last checksum is salted with the store's secret and the entry's position, so a header is
//! valid only where the store wrote it.

use bytes::{Buf, BufMut};
use kerolox_message::Position;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::identity::Salt;

pub(crate) const HEADER_BYTES: usize = 48;

/// The magic, and the only kind so far: an entry of commands.
pub(super) const START: &[u8; 4] = b"KXE\x01";

/// A log that is not replicated has one leader for ever.
const TERM: u64 = 1;

/// Where the next entry goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub position: Position,
    pub index: u64,
}

impl Cursor {
    pub fn after(self, entry_bytes: usize) -> Self {
        Self { position: self.position + entry_bytes, index: self.index + 1 }
    }
}

pub(super) struct Header {
    pub payload_bytes: usize,
    pub index: u64,
    /// The log was on disk up to here when this entry was written.
    pub durable: Position,
    payload_checksum: u64,
}

impl Header {
    /// Fills in the header of an entry whose payload is in place.
    pub fn write(entry: &mut [u8], at: Cursor, durable: Position, salt: Salt) {
        let (header, payload) = entry.split_at_mut(HEADER_BYTES);
        let (fields, checksum) = header.split_at_mut(HEADER_BYTES - 8);
        let mut out = &mut *fields;
        out.put_slice(START);
        out.put_u32(payload.len() as u32);
        out.put_u64(TERM);
        out.put_u64(at.index);
        out.put_u64(durable.0);
        out.put_u64(xxh3_64(payload));
        checksum.copy_from_slice(&salted(fields, at.position, salt));
    }

    /// Reads the header at the start of `bytes`, if the store wrote it at `position`.
    pub fn read(bytes: &[u8], position: Position, salt: Salt) -> Option<Self> {
        let (fields, checksum) = bytes.get(..HEADER_BYTES)?.split_at(HEADER_BYTES - 8);
        if checksum != salted(fields, position, salt) {
            return None;
        }
        let mut input = fields.strip_prefix(START)?;
        let (payload_bytes, _term) = (input.get_u32() as usize, input.get_u64());
        Some(Self {
            payload_bytes,
            index: input.get_u64(),
            durable: Position(input.get_u64()),
            payload_checksum: input.get_u64(),
        })
    }

    pub fn covers(&self, payload: &[u8]) -> bool {
        self.payload_checksum == xxh3_64(payload)
    }
}

fn salted(fields: &[u8], position: Position, salt: Salt) -> [u8; 8] {
    xxh3_64_with_seed(fields, salt.0 ^ position.0).to_be_bytes()
}
