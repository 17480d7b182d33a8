//! The cases. To add one, write a module with a [`Case`] and list it in [`CASES`].

mod backlog;
mod rust_client;
mod send;
mod start;
mod stock_client;

use anyhow::Result;

use super::contender::Contender;
use super::figure::{Figure, Samples, Target};
use super::plan::Plan;

pub const CASES: &[Case] = &[
    send::CASE,
    backlog::CASE,
    start::CASE,
    stock_client::CASE,
    rust_client::SEND,
    rust_client::CONSUME,
    rust_client::MEMORY,
];

pub struct Case {
    /// For `--case`.
    pub name: &'static str,
    pub title: &'static str,
    /// The columns of its table.
    pub contenders: &'static [Contender],
    /// The rows of its table.
    pub figures: &'static [Figure],
    pub targets: &'static [Target],
    /// Starts the contender, measures it, verifies it, and ends it.
    pub run: fn(Contender, &Plan) -> Result<Samples>,
}
