//! The subcommands, one module each.

pub mod bench;
mod connection;
pub mod consume;
pub mod send;
pub mod serve;
