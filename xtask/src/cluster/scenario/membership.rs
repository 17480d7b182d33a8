//! An operator's work under load: restarting, growing and replacing.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kerolox_remoting::request::{MAX_OFFSET, MIN_OFFSET};

use super::{Stage, fail_over};
use crate::cluster::audit;
use crate::cluster::program::Library::{self, Go, Java4, Java5, Rust};
use crate::server::group::{Group, NodeId};
use crate::{wait, wire};

const FILLER: &str = "filler";
const RETENTION_MIB: u32 = 32;

/// Every node is restarted, the leader whenever it has not been yet. No send may fail.
pub fn restart(stage: &mut Stage) -> Result<String> {
    let mut group = stage.group()?;
    let load = stage.load(&group, &Library::ALL)?;
    let began = Instant::now();
    for _ in 0..stage.rounds.div_ceil(3) {
        let mut remaining = group.members();
        while !remaining.is_empty() {
            let leader = group.await_whole()?;
            let id = remaining.remove(remaining.iter().position(|&id| id == leader).unwrap_or(0));
            stage.amid_sends(&load);
            group.begin_stop(id)?;
            group.await_exit(id)?;
            load.await_progress()?;
            group.start_node(id)?;
        }
    }
    load.stop_sending()?;
    audit::expect_none(load.history(|history| history.failures_since(began)))?;
    audit::finish(load, group)
}

/// A plain server with data becomes three, and then the first of them is lost for a while.
pub fn grow(stage: &mut Stage) -> Result<String> {
    let mut group = stage.plain()?;
    let load = stage.load(&group, &[Java4, Go, Rust])?;
    group.make_replicated()?;
    load.await_progress()?;
    for id in [2, 3] {
        group.start_newcomer(id)?;
        stage.amid_sends(&load);
        group.admit(id)?;
        load.await_progress()?;
    }
    group.transfer(1)?;
    fail_over(&mut group)?;
    load.await_progress()?;
    audit::finish(load, group)
}

/// The leader's disk dies. Clients have to find the others, as its address never comes back.
pub fn replace(stage: &mut Stage) -> Result<String> {
    let mut group = stage.group()?;
    let load = stage.load(&group, &[Java5, Go, Rust])?;
    let dead = group.await_whole()?;
    stage.amid_sends(&load);
    replace_node(&mut group, dead)?;
    group.transfer(4)?;
    load.await_progress()?;
    audit::finish(load, group)
}

fn replace_node(group: &mut Group, dead: NodeId) -> Result<()> {
    group.lose_disk(dead)?;
    group.await_leader()?;
    group.remove(dead)?;
    group.start_newcomer(4)?;
    group.admit(4)
}

/// Retention overtakes a follower that is down. It comes back under load, and so does a new node.
pub fn snapshot(stage: &mut Stage) -> Result<String> {
    stage.settings.kerolox.arguments.push(format!("--retention-size={RETENTION_MIB}MiB"));
    let mut group = stage.group()?;
    let leader = group.await_whole()?;
    let [behind, other] = group.others(leader);
    group.kill(behind);
    let last_held = group.segments(behind)?.pop().context("the follower has no log")?;
    wire::fill(group.broker(leader), FILLER, 2 * RETENTION_MIB)?;
    for id in [leader, other] {
        wait::until("retention has overtaken the follower", || {
            ensure!(group.segments(id)?.first() > Some(&last_held), "node {id} has {last_held}");
            Ok(())
        })?;
    }

    // The load is the newest part of the log, and far too small to expire.
    let load = stage.load(&group, &[Go, Rust])?;
    group.start_node(behind)?;
    group.await_whole()?;
    group.transfer(behind)?;
    check_filler(&group, behind)?;
    load.await_progress()?;
    // So that the new node's snapshot comes from a node that was itself restored from one.
    replace_node(&mut group, other)?;
    group.transfer(4)?;
    check_filler(&group, 4)?;
    load.await_progress()?;
    audit::finish(load, group)
}

/// All that has not expired is readable, up to the last message.
fn check_filler(group: &Group, leader: NodeId) -> Result<()> {
    let broker = group.broker(leader);
    let bound = |code| wire::offset_in(&wire::call(broker, &wire::bound_request(code, FILLER, 0))?);
    // Retention may move the start meanwhile.
    wait::until("the filler is read", || {
        let (min, max, mut count) = (bound(MIN_OFFSET)?, bound(MAX_OFFSET)?, 0);
        wire::read_queue(broker, FILLER, 0, min, |_| count += 1)?;
        let is_whole = max == u64::from(2 * RETENTION_MIB) && count == max - min;
        let is_kept = min > 0 && count >= u64::from(RETENTION_MIB / 2);
        ensure!(is_whole && is_kept, "node {leader} serves {count} of {min}..{max}");
        Ok(())
    })
}
