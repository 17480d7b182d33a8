//! The send case with the stock Java client in place of our generator: `interop/bench`.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Case;
use crate::bench::contender::Contender::{self, Async, Java, Sync};
use crate::bench::figure::Samples;
use crate::bench::load::{self, Shape, TAG, TOPIC};
use crate::bench::plan::{
    CLIENT_CPU, P50, P99, Plan, RATE, RATE_LEAST, RATE_MOST, REFUSED, SERVER_CPU, Setup, WARM_UP,
};
use crate::bench::program::Library;

/// The Java broker answers a send before its queue's maximum offset moves.
const INDEXING_PAUSE: Duration = Duration::from_secs(1);

pub const CASE: Case = Case {
    name: "stock-client",
    title: "Sending with the stock Java client: 1 KiB, 4 connections x 64 in flight",
    contenders: &[Java, Async, Sync],
    figures: &[RATE, RATE_LEAST, RATE_MOST, P50, P99, SERVER_CPU, CLIENT_CPU, REFUSED, WARM_UP],
    targets: &[],
    run: |contender, plan| send(&Library::java()?, contender, plan),
};

/// Also measures the Rust client, for comparison with it.
pub fn send(library: &Library, contender: Contender, plan: &Plan) -> Result<Samples> {
    let shape = Shape::STANDARD;
    let running = contender.start(plan, shape)?;
    let numbers = [shape.body_bytes, shape.connections, shape.in_flight];
    let mut sender = library.start(&running, "Sender", &[TOPIC, TAG], numbers)?;
    let setup =
        Setup { server: &running, client_pid: sender.pid(), messages_max: shape.messages_max() };
    let samples = plan.measure(&setup, |limit| sender.round(limit))?;

    thread::sleep(INDEXING_PAUSE);
    let (sent, stored) = (sender.messages, load::count_stored(running.address(), shape)?);
    ensure!(sent == stored, "{sent} sends were acknowledged, but the queues hold {stored}");
    drop(sender);
    running.finish()?;
    Ok(samples)
}
