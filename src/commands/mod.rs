//! The subcommands, one module each.

pub mod bench;
pub mod cluster;
mod connection;
pub mod consume;
pub mod send;
pub mod serve;
