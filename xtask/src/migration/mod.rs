//! `cargo xtask migration`: moves between real Java brokers and Kerolox, under stock clients. See
//! `docs/testing.md`. Scenarios mostly wait, so they run side by side.

mod commands;
mod live;
mod offline;
mod operator;
mod replicas;
mod users;

use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use self::operator::{Operator, set_permission};
use crate::cluster::program::Library;
use crate::interop::client::{QUICK_JIT, javac};
use crate::server::{Java, Kerolox};
use crate::{jvm, workspace};

const JAVA_4: &str = "4.9.7";

/// No send of these scenarios may time out, so the processes of the others give way to theirs.
const LOADED: &str = "live.";

/// A name, and a function that returns a summary of what it saw.
type Scenario = (&'static str, fn(&Stage) -> Result<String>);

const SCENARIOS: &[Scenario] = &[
    ("live.5", |stage| live::run(stage, Java::REFERENCE, Library::Java5)),
    ("live.4", |stage| live::run(stage, JAVA_4, Library::Java4)),
    ("commands.5", |stage| commands::run(stage, Java::REFERENCE)),
    ("commands.4", |stage| commands::run(stage, JAVA_4)),
    ("offline.5", |stage| offline::run(stage, Java::REFERENCE, offline::End::Stopped)),
    ("offline.5-killed", |stage| offline::run(stage, Java::REFERENCE, offline::End::Killed)),
    ("offline.4", |stage| offline::run(stage, JAVA_4, offline::End::Stopped)),
    ("name-server.java-replicas", replicas::run),
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the scenarios whose names contain one of these, such as `offline.` or `live`.
    scenarios: Vec<String>,
    /// Run this `kerolox`, and do not build one.
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

struct Stage {
    kerolox: Kerolox,
    /// Of the programs in `interop/migration`.
    classpath: String,
}

pub fn run(options: &Options) -> Result<()> {
    let filters = &options.scenarios;
    let is_chosen = |(name, _): &&Scenario| {
        filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
    };
    let chosen = Vec::from_iter(SCENARIOS.iter().filter(is_chosen));
    ensure!(!chosen.is_empty(), "no scenario's name contains any of {filters:?}");
    let binary =
        options.binary.clone().map_or_else(workspace::build_kerolox, Ok)?.canonicalize()?;
    let arguments = vec!["--transaction-check-interval=1s".into()];
    let classpath = javac(Java::REFERENCE, &["migration"], &workspace::scratch("migration")?)?;
    // Maven does not like to run beside itself.
    if chosen.iter().any(|(name, _)| name.starts_with(LOADED)) {
        [Library::Java4, Library::Java5, Library::Go].into_iter().try_for_each(Library::prepare)?;
    }
    for artifact in ["rocketmq-namesrv", "rocketmq-broker"] {
        [Java::REFERENCE, JAVA_4]
            .iter()
            .try_for_each(|it| jvm::classpath(artifact, it).map(drop))?;
    }

    let stage = &Stage { kerolox: Kerolox { binary, arguments }, classpath };
    let failed = thread::scope(|scope| {
        let runs = Vec::from_iter(chosen.iter().map(|it| scope.spawn(move || play(it, stage))));
        runs.into_iter().map(|run| run.join()).filter(|passed| !matches!(passed, Ok(true))).count()
    });
    println!("migration: {} passed, {failed} failed", chosen.len() - failed);
    if failed > 0 {
        // Not an `Err`, whose message would come after the closing line.
        std::process::exit(1);
    }
    Ok(())
}

/// Prints the verdict, and returns whether it passed.
fn play(&(name, scenario): &Scenario, stage: &Stage) -> bool {
    let began = Instant::now();
    // On Linux this is the thread's own, and its children inherit it.
    let niceness = rustix::process::nice(if name.starts_with(LOADED) { 0 } else { 5 });
    let outcome = niceness.map_err(Into::into).and_then(|_| scenario(stage));
    let line = format!("{name:<26} {:>5.0} s", began.elapsed().as_secs_f64());
    match &outcome {
        Ok(summary) => println!("ok    {line}  {summary}"),
        Err(error) => println!("FAIL  {line}  {error:#}"),
    }
    outcome.is_ok()
}

/// A broker that is cheap to run, patient on a busy machine, and quick to check transactions.
fn small_java(version: &str, more_conf: &[&str]) -> Java {
    let conf = [
        "mappedFileSizeCommitLog=1048576",
        "brokerFastFailureEnable=false",
        "osPageCacheBusyTimeOutMills=60000",
        "transactionCheckInterval=1000",
        "transactionTimeOut=1000",
        "transactionCheckMax=1000",
        "transactionOpBatchInterval=200",
    ];
    let stores = users::STORES.iter().filter(|_| version != JAVA_4);
    Java {
        heap_mib: 256,
        broker_conf: conf.iter().chain(stores).chain(more_conf).map(|&line| line.into()).collect(),
        jvm_options: vec![QUICK_JIT.into()],
        ..Java::new(version)
    }
}
