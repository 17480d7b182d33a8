//! Leaders that die, freeze, or lose their peers, over and over, under load.

use std::time::Duration;

use anyhow::{Result, ensure};
use kerolox_remoting::request::MAX_OFFSET;

use super::Stage;
use crate::cluster::audit;
use crate::cluster::load::{Load, TOPIC};
use crate::cluster::program::Library::{self, Go, Java5, JavaGrpc, Rust};
use crate::server::group::{Cut, Group, NodeId};
use crate::wire::{self, Call};

/// How long a node that must not answer is given to do so. A healthy one takes milliseconds.
const SILENCE: Duration = Duration::from_secs(2);

/// Does `harm` to the leader of a whole group in each round, with sends on their way.
fn repeat(
    stage: &mut Stage,
    libraries: &[Library],
    mut harm: impl FnMut(&mut Group, &Load, NodeId) -> Result<()>,
) -> Result<String> {
    let mut group = stage.group()?;
    let load = stage.load(&group, libraries)?;
    for _ in 0..stage.rounds {
        let leader = group.await_whole()?;
        stage.amid_sends(&load);
        harm(&mut group, &load, leader)?;
        load.await_progress()?;
    }
    audit::finish(load, group)
}

fn kill_and_return(group: &mut Group, load: &Load, old: NodeId) -> Result<()> {
    group.kill(old);
    load.probe(group.broker(group.await_leader()?))?;
    group.start_node(old)
}

pub fn kill(stage: &mut Stage) -> Result<String> {
    repeat(stage, &Library::ALL, kill_and_return)
}

/// Clients know only a load balancer, and get by while the old leader stays down.
pub fn balanced(stage: &mut Stage) -> Result<String> {
    stage.settings.is_balanced = true;
    repeat(stage, &[Java5, Go, Rust], do_without)
}

/// The SDK is given every node's gRPC port, and gets by while the old leader stays down.
pub fn under_grpc(stage: &mut Stage) -> Result<String> {
    repeat(stage, &[JavaGrpc], do_without)
}

fn do_without(group: &mut Group, load: &Load, old: NodeId) -> Result<()> {
    group.kill(old);
    load.await_progress()?;
    group.start_node(old)
}

/// The old leader wakes up to requests, and still believes that it leads.
pub fn pause(stage: &mut Stage) -> Result<String> {
    repeat(stage, &Library::ALL, |group, load, old| {
        group.pause(old)?;
        let offset = load.probe(group.broker(group.await_leader()?))?;
        let (read, write) = (ask_end(group, old)?, load.begin_probe(group.broker(old))?);
        group.resume(old)?;
        expect_nothing_stale(read, offset)?;
        // It may forward this. If so, the audit holds it to the offset.
        let _ = load.end_probe(write, SILENCE);
        Ok(())
    })
}

pub fn cut(stage: &mut Stage) -> Result<String> {
    stage.settings.can_cut = true;
    let mut cut = stage.random.choice([Cut::Silent, Cut::Reset]).expect("there are two");
    repeat(stage, &Library::ALL, |group, load, old| {
        cut = if cut == Cut::Silent { Cut::Reset } else { Cut::Silent };
        group.cut(old, Some(cut));
        expect_no_acknowledgement(group, load, old)?;
        let offset = load.probe(group.broker(group.await_leader()?))?;
        expect_nothing_stale(ask_end(group, old)?, offset)?;
        expect_no_acknowledgement(group, load, old)?;
        group.cut(old, None);
        Ok(())
    })
}

/// One node is left: the leader, and in the next round a follower.
pub fn minority(stage: &mut Stage) -> Result<String> {
    let mut keeps_leader = false;
    repeat(stage, &[Go, Rust], |group, load, leader| {
        keeps_leader = !keeps_leader;
        let left = if keeps_leader { leader } else { group.others(leader)[0] };
        let [killed, paused] = group.others(left);
        group.kill(killed);
        group.pause(paused)?;
        expect_no_acknowledgement(group, load, left)?;
        expect_no_acknowledgement(group, load, left)?;
        group.resume(paused)?;
        load.probe(group.broker(group.await_leader()?))?;
        group.start_node(killed)
    })
}

/// A replica lags. The other two die together and come back, and sends go on at once.
pub fn lagging_replica(stage: &mut Stage) -> Result<String> {
    stage.settings.can_cut = true;
    repeat(stage, &[Java5, Rust], |group, load, leader| {
        let [lagging, current] = group.others(leader);
        group.cut(lagging, Some(Cut::Reset));
        (0..20).try_for_each(|_| load.probe(group.broker(leader)).map(drop))?;
        load.burst();
        group.kill(leader);
        group.kill(current);
        group.cut(lagging, None);
        // The lagging one has had the longest to stand for election.
        group.start_node(current)?;
        load.burst();
        group.start_node(leader)
    })
}

fn expect_no_acknowledgement(group: &Group, load: &Load, id: NodeId) -> Result<()> {
    let outcome = load.end_probe(load.begin_probe(group.broker(id))?, SILENCE);
    ensure!(outcome.is_err(), "node {id} acknowledged a send without a majority");
    Ok(())
}

fn ask_end(group: &Group, id: NodeId) -> Result<Call> {
    Call::begin(group.broker(id), &wire::bound_request(MAX_OFFSET, TOPIC, 0))
}

/// A refusal or silence will do. An answer must know of the message at `acknowledged`.
fn expect_nothing_stale(question: Call, acknowledged: u64) -> Result<()> {
    if let Ok(answer) = question.success(SILENCE) {
        let end = wire::offset_in(&answer)?;
        ensure!(end > acknowledged, "an old leader ends a queue at {end}, before {acknowledged}");
    }
    Ok(())
}
