//! The line of a report that says what it ran on.

use std::process::Command;
use std::thread;

use anyhow::Result;

use super::usage::{field, kib_field};
use crate::server::Java;
use crate::{process, workspace};

pub fn describe() -> Result<String> {
    let cores = thread::available_parallelism()?;
    // Not every architecture names its processor.
    let processor = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| "a CPU".to_owned());
    let memory_gib = kib_field("/proc/meminfo", "MemTotal")? / f64::from(1 << 20);
    let file_system =
        last_line(Command::new("df").arg("--output=fstype").arg(workspace::scratch("data")?))?;
    let kernel = last_line(Command::new("uname").arg("-sr"))?;
    // Only some cases need a JVM.
    let jvm = process::output(Command::new("java").arg("--version")).unwrap_or_default();
    let jvm = jvm.lines().next().unwrap_or("no JVM");
    Ok(format!(
        "{cores} cores of {processor}, shared with the load generator; {memory_gib:.0} GiB of \
         memory; {file_system}; {kernel}. Java is Apache RocketMQ {} on {jvm}.",
        Java::REFERENCE
    ))
}

fn last_line(command: &mut Command) -> Result<String> {
    Ok(process::output(command)?.lines().last().unwrap_or_default().trim().to_owned())
}
