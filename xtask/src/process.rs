//! Child processes that do not outlive their owner.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// Short, because a benchmark times start-up through these waits.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Runs a tool to its end and returns its stdout. A failure carries all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let name = program(command);
    let output = command.output().with_context(|| format!("running `{name}`; is it installed?"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{name}` failed ({}):\n{stdout}{stderr}", output.status);
    Ok(stdout)
}

fn program(command: &Command) -> String {
    command.get_program().to_string_lossy().into_owned()
}

/// A running child, killed on drop.
pub struct Process {
    name: String,
    child: Child,
}

impl Process {
    /// Starts `command` as it is configured.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let name = program(command);
        let child = command.spawn().with_context(|| format!("starting `{name}`"))?;
        Ok(Self { name, child })
    }

    /// Starts `command` with its output appended to `log`, and returns once it has printed a
    /// line that starts or ends with `ready`.
    pub fn spawn_until(
        command: &mut Command,
        log: &Path,
        ready: &str,
        patience: Duration,
    ) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let earlier_runs = usize::try_from(file.metadata()?.len())?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let mut process = Self::spawn(command)?;
        let deadline = Instant::now() + patience;
        loop {
            let printed = fs::read(log)?;
            let printed = String::from_utf8_lossy(&printed[earlier_runs..]);
            if printed
                .lines()
                .any(|line| line.starts_with(ready) || line.ends_with(&format!(" {ready}")))
            {
                return Ok(process);
            }
            if let Some(status) = process.child.try_wait()? {
                bail!("`{}` ended before it was ready ({status}):\n{printed}", process.name);
            }
            let name = &process.name;
            ensure!(Instant::now() < deadline, "`{name}` not ready in {patience:?}:\n{printed}");
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// The operating system's id of the process.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends SIGTERM and waits for the exit. A process that outlasts `patience` is killed.
    pub fn terminate(mut self, patience: Duration) -> Result<ExitStatus> {
        if let Some(status) = self.child.try_wait()? {
            bail!("`{}` had already ended ({status})", self.name);
        }
        self.signal(Signal::TERM)?;
        self.wait(patience)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)?;
        let id = WaitId::Pid(Pid::from_child(&self.child));
        waitid(id, WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
        Ok(())
    }

    /// Waits for the exit that a signal has asked for. A process that outlasts `patience` is killed.
    pub fn wait(mut self, patience: Duration) -> Result<ExitStatus> {
        let deadline = Instant::now() + patience;
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            ensure!(Instant::now() < deadline, "`{}` ran {patience:?} past its signal", self.name);
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the child is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
