//! What the whole machine sends over loopback, and how often it asks for a sync.

use std::io::{BufRead, BufReader, Read, pipe};
use std::process::Command;

use anyhow::{Context, Result};

use super::usage;
use crate::process::Process;

/// Java syncs a mapped file with `msync`.
const SYNC_CALLS: &str =
    "syscalls:sys_enter_fsync,syscalls:sys_enter_fdatasync,syscalls:sys_enter_msync";

/// So far, with TCP and IP headers.
pub fn loopback_bytes() -> Result<u64> {
    let counts = usage::field("/proc/net/dev", "lo")?;
    Ok(counts.split(' ').next().context("`lo` has no counts")?.parse()?)
}

/// Runs `work`, and counts the sync calls meanwhile. The count is `None` without `perf`, or
/// without the right to use it on the whole machine.
pub fn with_sync_calls<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Option<u64>)> {
    let ((stdin, input), (output, stdout)) = (pipe()?, pipe()?);
    // It counts for as long as its child runs, which is until `input` is closed.
    let perf = Process::spawn(
        Command::new("perf")
            .args(["stat", "--all-cpus", "--field-separator=,", "--log-fd=1", "-e", SYNC_CALLS])
            .args(["--", "sh", "-c", "echo counting; cat"])
            .stdin(stdin)
            .stdout(stdout),
    );
    let (mut output, mut report) = (BufReader::new(output), String::new());
    output.read_line(&mut report)?;
    let is_counting = perf.is_ok() && std::mem::take(&mut report) == "counting\n";
    let outcome = work()?;
    drop(input);
    if !is_counting {
        eprintln!("  no count of sync calls: that takes `perf`, and root");
        return Ok((outcome, None));
    }
    output.read_to_string(&mut report)?;
    let counts = report.lines().filter_map(|line| line.split_once(','));
    let total = counts.map(|(count, _)| count.parse::<u64>()).sum::<Result<_, _>>();
    Ok((outcome, Some(total.with_context(|| format!("`perf` printed {report:?}"))?)))
}
