//! The bits of a record's `sysFlag`.

pub const COMPRESSED: i32 = 0x1;

/// The two bits that hold a transaction's state.
pub const TRANSACTION: i32 = 0xC;
pub const TRANSACTION_PREPARED: i32 = 0x4;
pub const TRANSACTION_COMMIT: i32 = 0x8;
pub const TRANSACTION_ROLLBACK: i32 = 0xC;

pub const BORN_HOST_V6: i32 = 0x10;
pub const STORE_HOST_V6: i32 = 0x20;

/// The two bits that mark a batch stored as one record, which Java 5 consumers unwrap.
pub const WHOLE_BATCH: i32 = 0xC0;

/// The three bits that name the compression. None set means zlib.
pub const CODEC: i32 = 0x700;
pub const CODEC_LZ4: i32 = 0x100;
pub const CODEC_ZSTD: i32 = 0x200;
pub const CODEC_ZLIB: i32 = 0x300;
