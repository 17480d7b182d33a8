//! Development tasks, run as `cargo xtask`.

mod jvm;
mod launch;
mod process;
mod server;
mod workspace;

use anyhow::Result;
use clap::Parser;

/// Development tasks for Kerolox.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a throwaway server on free loopback ports.
    Launch(launch::Options),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Launch(options) => launch::run(&options),
    }
}
