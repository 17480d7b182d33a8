//! The subcommands, one module each.

pub mod admin;
pub mod bench;
pub mod care;
pub mod cluster;
pub mod config;
pub mod completions;
mod confirm;
mod connection;
pub mod consume;
mod output;
pub mod import;
pub mod send;
pub mod serve;
mod time;
