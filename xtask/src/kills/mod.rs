//! `cargo xtask kills`: one real server, killed again and again under mixed load. See
//! `docs/testing.md`.
//!
//! In each cycle it starts, is [audited](audit) against the [ledger](ledger) of all that it has
//! answered, takes [load](load) for a moment, and gets SIGKILL.

mod audit;
mod errand;
mod ledger;
mod load;
mod parcel;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use self::audit::Depth;
use self::load::{Clients, Shift};
use crate::server::{Kerolox, Server, Spec};
use crate::{wire, workspace};

const RETENTION_MEBIBYTES: u32 = 32;

/// A start is first trimmed after 500 ms, and a checkpoint follows. Every fourth life ends there.
const LONG_LIFE_MILLIS: std::ops::Range<u64> = 495..560;
const SHORT_LOAD_MILLIS: std::ops::Range<u64> = 1..200;

/// So many cycles must cross a checkpoint, and the last of them reads back all that is retained.
const STRETCH: u32 = 20;

#[derive(clap::Args)]
pub struct Options {
    /// How often the server is killed.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    cycles: u32,
    /// Fixes the choices of the load and the lengths of the lives, but not the processes' timing.
    #[arg(long)]
    seed: Option<u64>,
    /// Run this `kerolox`, and do not build one.
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let binary =
        options.binary.clone().map_or_else(workspace::build_kerolox, Ok)?.canonicalize()?;
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let spec = |flush: &str| {
        let retention = format!("{RETENTION_MEBIBYTES}MiB");
        let flags = ["--flush", flush, "--retention-size", &retention, "--delay-levels", "100ms"];
        Spec::Kerolox(Kerolox { binary: binary.clone(), arguments: flags.map(Into::into).into() })
    };
    let mut server = Server::start(spec("sync"))?;
    soak(&mut server, spec, options.cycles, Rng::with_seed(seed))
        .with_context(|| format!("with --seed {seed}; the logs are in {:?}", server.logs()))?;
    println!("kills: {} passed, 0 failed, with --seed {seed}", options.cycles);
    server.finish()
}

fn soak(server: &mut Server, spec: impl Fn(&str) -> Spec, cycles: u32, mut rng: Rng) -> Result<()> {
    let (broker, began_at) = (server.ports().broker(), Instant::now());
    // Retention then has work from the first cycle on.
    wire::fill(broker, "ballast", RETENTION_MEBIBYTES)?;
    let mut clients = Clients::prepare(broker, &mut rng)?;
    let (mut started_at, mut log_starts) = (Instant::now(), BTreeSet::new());

    for cycle in 1..=cycles {
        let (flush, is_deep) = (["sync", "async"][rng.usize(..2)], cycle % STRETCH == 0);
        let (long, short) = (rng.u64(LONG_LIFE_MILLIS), rng.u64(SHORT_LOAD_MILLIS));
        let mut turn = || {
            let time = match Duration::from_millis(long).checked_sub(started_at.elapsed()) {
                Some(rest) if cycle % 4 == 2 => rest,
                _ => Duration::from_millis(short),
            };
            kill_under_load(server, &mut clients, time)?;
            log_starts.insert(first_segment(server)?);
            server.restart_as(spec(flush))?;
            started_at = Instant::now();
            audit::audit(broker, clients.ledger(), if is_deep { Depth::All } else { Depth::New })
        };
        turn().with_context(|| format!("in cycle {cycle}"))?;
        if cycle % 100 == 0 {
            println!("{cycle} cycles in {:.0?}", began_at.elapsed());
        }
    }

    clients.finish(broker).context("finishing what the clients had begun")?;
    audit::audit(broker, clients.ledger(), Depth::Last).context("in the last audit")?;
    let trims = log_starts.len() - 1;
    ensure!(trims > 0 || cycles < STRETCH, "no segment was removed, so no checkpoint was crossed");
    println!("{}", clients.ledger().summary());
    let each = began_at.elapsed() / cycles;
    println!("the log was trimmed in {trims} cycles, and a cycle took {each:.0?}");
    Ok(())
}

fn kill_under_load(server: &mut Server, clients: &mut Clients, time: Duration) -> Result<()> {
    let shift = Shift::new(server.ports().broker());
    thread::scope(|scope| {
        let load = scope.spawn(|| clients.work(&shift));
        thread::sleep(time);
        shift.expect_the_end();
        server.kill();
        load.join().expect("the load has panicked")
    })
}

/// A segment is removed only once a checkpoint is past it.
fn first_segment(server: &Server) -> Result<Option<OsString>> {
    let files = fs::read_dir(server.data().join("broker"))?.collect::<Result<Vec<_>, _>>()?;
    let names = files.iter().map(fs::DirEntry::file_name);
    Ok(names.filter(|name| name.as_encoded_bytes().ends_with(b".log")).min())
}
