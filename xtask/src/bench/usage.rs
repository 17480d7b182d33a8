//! The CPU time and memory of processes, from `/proc`.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

/// The kernel keeps no high-water mark of anonymous memory, so the peak is sampled.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// User and system time so far, of all threads, living or ended.
pub fn cpu(pids: &[u32]) -> Result<Duration> {
    pids.iter().map(|pid| cpu_in(&fs::read_to_string(format!("/proc/{pid}/stat"))?)).sum()
}

/// The part of [`cpu`] that went to a JVM's compiler threads. `None` if no process is a JVM.
pub fn compiler_cpu(pids: &[u32]) -> Result<Option<Duration>> {
    let mut total = None;
    for pid in pids {
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            // A thread may end while it is being listed.
            let stat = fs::read_to_string(thread?.path().join("stat")).unwrap_or_default();
            if stat.contains(" CompilerThre") {
                *total.get_or_insert_default() += cpu_in(&stat)?;
            }
        }
    }
    Ok(total)
}

fn cpu_in(stat: &str) -> Result<Duration> {
    // The name, field 2, may hold spaces. The two times are fields 14 and 15.
    let (_, after_name) = stat.rsplit_once(") ").context("a stat line has no name")?;
    let times = after_name.split(' ').skip(11).take(2);
    let ticks = times.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64))
}

/// How long a virtual machine's cores have had work, and been kept from it by their host.
pub fn stolen() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks: f64 = stat.split_whitespace().nth(8).context("/proc/stat is short")?.parse()?;
    Ok(Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64))
}

/// Anonymous resident memory, which leaves out the page cache whether it is mapped or not.
pub fn memory_mib(pid: u32) -> Result<f64> {
    Ok(kib_field(&format!("/proc/{pid}/status"), "RssAnon")? / 1024.0)
}

/// Runs `work`, and returns its result and the largest [`memory_mib`] of `pid` meanwhile.
pub fn with_peak_memory<T>(pid: u32, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let (working, ended) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || -> Result<f64> {
        let mut peak = memory_mib(pid)?;
        while ended.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(memory_mib(pid)?);
        }
        Ok(peak)
    });
    let outcome = work();
    drop(working);
    let peak = sampler.join().expect("the memory sampler panicked");
    Ok((outcome?, peak?))
}

/// The largest [`memory_mib`] of a process from now until it ends.
pub fn peak_memory_until_exit(pid: u32) -> f64 {
    let samples = std::iter::from_fn(|| memory_mib(pid).ok());
    samples.inspect(|_| thread::sleep(SAMPLE_INTERVAL)).fold(0.0, f64::max)
}

/// The value of the first `key: value` line of a file.
pub fn field(path: &str, key: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("reading {path}"))?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let pair = pairs.find(|(name, _)| name.trim() == key);
    Ok(pair.with_context(|| format!("{path} has no `{key}`"))?.1.trim().to_owned())
}

pub fn kib_field(path: &str, key: &str) -> Result<f64> {
    Ok(field(path, key)?.trim_end_matches(" kB").parse()?)
}
