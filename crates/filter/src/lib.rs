//! The expressions by which a consumer picks its messages. No I/O here.
//!
//! Internal to Kerolox: only `kerolox-client` is a public API.

mod sql;
mod tag;

pub use sql::{Sql, SqlError};
pub use tag::{TagError, Tags};
