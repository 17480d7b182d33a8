//! From the first release to this one. The operator's commands are always those of this release.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Stage;
use crate::cluster::audit;
use crate::cluster::history::Kind;
use crate::cluster::load::Load;
use crate::cluster::program::Library::{self, Go, Java5, Rust};
use crate::server::group::{Group, NodeId, Settings};
use crate::{first_release, wait};

/// Longer than the default, so that setting it asks no question.
const RETENTION_HOURS: u64 = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Release {
    Old,
    New,
}

/// Three nodes are upgraded one by one, one of them goes back in between, and the upgrade is
/// finalized. No send may fail.
pub fn rolling(stage: &mut Stage) -> Result<String> {
    (1..=3).try_for_each(|id| install(&mut stage.settings, id, Release::Old))?;
    let mut group = stage.group()?;
    let load = stage.load(&group, &Library::ALL)?;
    let began = Instant::now();

    let [first, _] = group.others(group.await_whole()?);
    let [second, third] = group.others(first);
    restart_as(stage, &mut group, &load, first, Release::New)?;

    // An old node leads a new one.
    lead(&group, &load, second)?;
    expect_unfinished(&group)?;
    expect_refusal(
        group.finalize(),
        &[&format!("node {second} leads, and runs an older release")],
    )?;

    // A new node leads old ones.
    lead(&group, &load, first)?;
    expect_unfinished(&group)?;
    for id in [second, third] {
        expect_refusal(group.finalize(), &[&format!("node {id} runs an older release")])?;
    }

    // The old binary leads on a store that the new one has written as leader.
    restart_as(stage, &mut group, &load, first, Release::Old)?;
    lead(&group, &load, first)?;

    for id in [second, third] {
        restart_as(stage, &mut group, &load, id, Release::New)?;
    }
    stop(stage, &mut group, &load, first)?;
    group.await_leader()?;
    expect_refusal(group.finalize(), &[&format!("node {first} is down")])?;
    start_as(&mut group, first, Release::New)?;

    lead(&group, &load, second)?;
    expect_unfinished(&group)?;
    group.finalize()?;
    ensure!(!group.status()?.is_upgrade_unfinished, "the upgrade is unfinished after `finalize`");
    set_retention(&group)?;

    // This node was a follower then. Once it leads, it has applied both changes.
    lead(&group, &load, third)?;
    expect_retention(&group)?;
    stop(stage, &mut group, &load, third)?;
    expect_old_binary_to_refuse(&mut group, third)?;
    start_as(&mut group, third, Release::New)?;

    add_node_that_is_old_at_first(&mut group, 4)?;
    load.await_progress()?;
    load.stop_sending()?;
    audit::expect_none(load.history(|history| history.failures_since(began)))?;
    audit::finish(load, group)
}

/// A server without replication migrates at its first start, with timers and transactions pending.
pub fn single(stage: &mut Stage) -> Result<String> {
    install(&mut stage.settings, 1, Release::Old)?;
    let mut group = stage.plain()?;
    let load = stage.load(&group, &[Java5, Go, Rust])?;
    let brokers = [(group.settings.name, group.broker(1))];
    load.burst();
    load.stop_sending()?;
    let before = audit::read(&brokers)?;
    ensure!(!before.is_empty(), "the old server holds no message");
    group.begin_stop(1)?;
    group.await_exit(1)?;

    install(&mut group.settings, 1, Release::New)?;
    group.start_node(1)?;
    let after = audit::read(&brokers)?;
    if let Some(lost) = before.iter().find(|one| !after.contains(one)) {
        bail!("the migrated store lacks {lost:?}");
    }
    group.begin_stop(1)?;
    group.await_exit(1)?;
    expect_old_binary_to_refuse(&mut group, 1)?;

    install(&mut group.settings, 1, Release::New)?;
    group.start_node(1)?;
    set_retention(&group)?;
    expect_retention(&group)?;
    load.send(Kind::ALL);
    load.await_progress()?;
    audit::settle(&load, &brokers)?;
    load.dismiss();
    group.finish()?;
    Ok(format!("{}; {} stored before the upgrade", load.history(audit::summary), before.len()))
}

/// Chooses the binary of a node's next start.
fn install(settings: &mut Settings, id: NodeId, release: Release) -> Result<()> {
    match release {
        Release::Old => settings.node_binaries.insert(id, first_release::binary()?),
        Release::New => settings.node_binaries.remove(&id),
    };
    Ok(())
}

fn restart_as(
    stage: &mut Stage,
    group: &mut Group,
    load: &Load,
    id: NodeId,
    release: Release,
) -> Result<()> {
    stop(stage, group, load, id)?;
    start_as(group, id, release)
}

/// Stops a member with sends on their way, and returns once clients get by without it.
fn stop(stage: &mut Stage, group: &mut Group, load: &Load, id: NodeId) -> Result<()> {
    stage.amid_sends(load);
    group.begin_stop(id)?;
    group.await_exit(id)?;
    load.await_progress()
}

/// Returns once the member has caught up, and the status shows its release.
fn start_as(group: &mut Group, id: NodeId, release: Release) -> Result<()> {
    install(&mut group.settings, id, release)?;
    group.start_node(id)?;
    group.await_whole()?;
    wait::until(&format!("the status shows node {id} as {release:?}"), || {
        let node = group.status()?.nodes.into_iter().find(|node| node.id == id);
        let version = node.and_then(|node| node.release).context("it shows no release")?;
        let shown = if version == first_release::VERSION { Release::Old } else { Release::New };
        ensure!(shown == release, "it shows {version}");
        Ok(())
    })
}

/// Has a node lead, and take every kind of send from every client.
fn lead(group: &Group, load: &Load, id: NodeId) -> Result<()> {
    group.transfer(id)?;
    load.await_progress()
}

fn add_node_that_is_old_at_first(group: &mut Group, id: NodeId) -> Result<()> {
    install(&mut group.settings, id, Release::Old)?;
    group.start_newcomer(id)?;
    expect_refusal(group.admit(id), &[&format!("node {id} runs an older release")])?;
    group.kill(id);
    install(&mut group.settings, id, Release::New)?;
    group.start_node(id)?;
    group.admit(id)
}

/// The status says so, and a feature of the new level is refused with the remedy.
fn expect_unfinished(group: &Group) -> Result<()> {
    ensure!(group.status()?.is_upgrade_unfinished, "the status shows no unfinished upgrade");
    let table = group.operate(&["status"])?;
    ensure!(table.contains("The upgrade is unfinished"), "the status is:\n{table}");
    expect_refusal(set_retention(group), &["`kerolox cluster finalize`"])
}

fn expect_old_binary_to_refuse(group: &mut Group, id: NodeId) -> Result<()> {
    install(&mut group.settings, id, Release::Old)?;
    // A panic would end it with 101, or with a signal.
    let words = ["(exit status: 1)", "has format version", "upgrade Kerolox"];
    expect_refusal(group.start_node(id), &words)
}

fn set_retention(group: &Group) -> Result<()> {
    group.administer(&["retention", "set", "--time", &format!("{RETENTION_HOURS}h")]).map(drop)
}

fn expect_retention(group: &Group) -> Result<()> {
    let shown: Value =
        serde_json::from_str(&group.administer(&["retention", "show", "--json"])?)?;
    let expected = Duration::from_hours(RETENTION_HOURS).as_secs_f64();
    let seconds = shown["brokers"][0]["retention_seconds"].as_f64();
    ensure!(seconds == Some(expected), "the retention is not {RETENTION_HOURS} h: {shown}");
    Ok(())
}

/// The command has to fail, and to say all of `words`.
fn expect_refusal(outcome: Result<()>, words: &[&str]) -> Result<()> {
    let Err(error) = outcome else { bail!("a command succeeded, and was to fail with {words:?}") };
    let said = format!("{error:#}");
    ensure!(
        words.iter().all(|one| said.contains(one)),
        "a refusal lacks some of {words:?}: {said}"
    );
    Ok(())
}
