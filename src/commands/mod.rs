//! The subcommands, one module each.

pub mod bench;
pub mod care;
pub mod cluster;
pub mod config;
mod connection;
pub mod consume;
pub mod send;
pub mod serve;
