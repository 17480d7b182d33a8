//! Internal to Kerolox: not a public API.

mod sql;

pub use sql::{Sql, SqlError};
