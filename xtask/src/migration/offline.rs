//! `kerolox import` of a store that `interop/migration/Offline.java` has filled, and then checks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write, pipe};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use kerolox_remoting::{Frame, request};
use serde_json::Value;

use super::{Operator, Stage, small_java, users};
use crate::cluster::program;
use crate::process::{self, Process};
use crate::server::group::{Group, Settings};
use crate::server::{Server, Spec};
use crate::{wire, workspace};

/// With so short a window, timers are rolled into new copies as distant ones are.
const BROKER_CONF: [&str; 5] = [
    "messageDelayLevel=1s 30s 1h",
    "recallMessageEnable=true",
    "timerRollWindowSlot=12",
    "flushConsumerOffsetInterval=500",
    "flushDelayOffsetInterval=500",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Stopped,
    Killed,
}

pub fn run(stage: &Stage, version: &str, end: End) -> Result<String> {
    let mut server = Server::start(Spec::Java(small_java(version, &BROKER_CONF)))?;
    let logs = format!("see {}", server.logs().display());
    let summary = carry_on(stage, &mut server, &version[..1], end).context(logs)?;
    server.finish().map(|()| summary)
}

fn carry_on(stage: &Stage, server: &mut Server, major: &str, end: End) -> Result<String> {
    let (ports, store, conf) = (server.ports(), server.java_store(), server.java_conf());
    let ((stdin, mut input), (output, stdout)) = (pipe()?, pipe()?);
    let mut command = program::small_java(
        &stage.classpath,
        server.logs(),
        ports.nameserver(),
        "migration.Offline",
    );
    command.arg(ports.broker().to_string()).arg(major);
    command.arg(if end == End::Killed { "killed" } else { "stopped" });
    let stderr = File::create(server.logs().join("client.log"))?;
    let _client = Process::spawn(command.stdin(stdin).stdout(stdout).stderr(stderr))?;
    drop(command);
    let mut lines = BufReader::new(output).lines();
    let mut expect = |wanted: &str| {
        let line = lines.next().context("the client has ended")??;
        ensure!(line == wanted, "the client {line}");
        Ok(())
    };
    let import = |data: &Path| {
        let mut command = Command::new(&stage.kerolox.binary);
        command.args(["import", "--json", "--from"]).arg(&store).arg("-c").arg(&conf);
        process::output(command.arg("--data-dir").arg(data))
    };

    let operator = Operator::new(stage, ports.nameserver());
    if major == "5" {
        users::create(&operator, ports.broker())?;
    }
    expect("filled")?;
    let data = tempfile::tempdir_in(workspace::scratch("data")?)?;
    let refusal = import(data.path()).err().context("a store in use was imported")?;
    ensure!(refusal.to_string().contains("is in use"), "{refusal}");
    match end {
        End::Stopped => server.stop()?,
        End::Killed => server.kill(),
    }
    let before = listing(&store)?;
    let report: Value = serde_json::from_str(&import(data.path())?)?;
    ensure!(listing(&store)? == before, "the import has changed the Java broker's store");
    let summary = check_report(&report, major)?;

    let _java_data = server.replace(Spec::Kerolox(stage.kerolox.clone()), data)?;
    writeln!(input)?;
    expect("passed")?;
    if major == "4" {
        grow(Group::start_on(Settings::new(stage.kerolox.clone()), |data| {
            import(data).map(drop)
        })?)?;
    } else {
        let flags = ["--authorization".into()];
        server.restart_as(Spec::Kerolox(stage.kerolox.clone()).with_flags(&flags))?;
        users::check(&operator, "broker-a")?;
    }
    Ok(summary)
}

/// What is due in an hour must be there. The client sees to the rest.
fn check_report(report: &Value, major: &str) -> Result<String> {
    let rows = |table: &str, key: &str| -> BTreeMap<&str, u64> {
        let rows = report[table].as_array().into_iter().flatten();
        rows.filter_map(|row| row[key].as_str().zip(row["count"].as_u64())).collect()
    };
    let (carried, left) = (rows("carried", "came_over"), rows("left", "left_behind"));
    let kinds = ["pending delays and retries", "pending timers", "unacknowledged POP messages"];
    for kind in &kinds[..if major == "4" { 1 } else { 3 }] {
        ensure!(carried.get(kind) > Some(&0), "no {kind} came over: {report}");
    }
    ensure!(carried.get("undecided transactions") == Some(&2), "{report}");
    ensure!(left == [("messages in no queue", 1)].into(), "{report}");
    Ok(Vec::from_iter(carried.iter().map(|(what, count)| format!("{count} {what}"))).join(", "))
}

/// A node that joins serves the same messages at the same positions, and knows the Java broker's.
fn grow(mut group: Group) -> Result<()> {
    let contents = |group: &Group, id| -> Result<_> {
        let mut first = Frame::new(request::VIEW);
        first.fields.push("offset", "0");
        wire::call(group.broker(id), &first).context("viewing the Java broker's first message")?;
        let mut all = Vec::new();
        wire::read_queue(group.broker(id), "fragile", 0, 0, |it| {
            all.push((it.position, it.body_crc))
        })?;
        Ok(all)
    };
    let imported = contents(&group, 1)?;
    group.make_replicated()?;
    for id in [2, 3] {
        group.start_newcomer(id)?;
        group.admit(id)?;
    }
    group.transfer(3)?;
    group.kill(1);
    let replicated = contents(&group, 3)?;
    ensure!(imported.len() == 2 && replicated == imported, "{imported:?} became {replicated:?}");
    wire::send(group.broker(3), "fragile", "replicated")?;
    group.finish()
}

/// The size and time of change of everything under a directory.
fn listing(directory: &Path) -> Result<BTreeMap<PathBuf, (u64, SystemTime)>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let metadata = path.metadata()?;
        if metadata.is_dir() {
            all.append(&mut listing(&path)?);
        }
        all.insert(path, (metadata.len(), metadata.modified()?));
    }
    Ok(all)
}
