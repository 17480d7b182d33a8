//! The send case with the stock Java client in place of our generator: `interop/bench`.

use std::io::{BufRead, BufReader, Lines, PipeReader, PipeWriter, Write, pipe};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::Case;
use crate::bench::contender::Contender::{self, Async, Java, Sync};
use crate::bench::contender::Running;
use crate::bench::figure::Samples;
use crate::bench::load::{self, Limit, Round, Shape, TAG, TOPIC};
use crate::bench::plan::{
    CLIENT_CPU, P50, P99, Plan, RATE, RATE_LEAST, RATE_MOST, REFUSED, SERVER_CPU, Setup, WARM_UP,
};
use crate::process::{self, Process};
use crate::server::{self, Server};
use crate::{jvm, workspace};

/// The Java broker answers a send before its queue's maximum offset moves.
const INDEXING_PAUSE: Duration = Duration::from_secs(1);

pub const CASE: Case = Case {
    name: "stock-client",
    title: "Sending with the stock Java client: 1 KiB, 4 connections x 64 in flight",
    contenders: &[Java, Async, Sync],
    figures: &[RATE, RATE_LEAST, RATE_MOST, P50, P99, SERVER_CPU, CLIENT_CPU, REFUSED, WARM_UP],
    targets: &[],
    run,
};

fn run(contender: Contender, plan: &Plan) -> Result<Samples> {
    let shape = Shape::STANDARD;
    let classpath = compile()?;
    let running = contender.start(shape)?;
    let Running::Broker(server) = &running else { bail!("the floor has no name server") };
    let mut sender = Sender::start(&classpath, server, shape)?;
    let setup = Setup {
        server: &running,
        client_pid: sender.process.pid(),
        messages_max: shape.messages_max(),
    };
    let samples = plan.measure(&setup, |limit| sender.send(limit))?;

    thread::sleep(INDEXING_PAUSE);
    let (sent, stored) = (sender.sent, load::count_stored(running.address(), shape)?);
    ensure!(sent == stored, "{sent} sends were acknowledged, but the queues hold {stored}");
    drop(sender);
    running.finish()?;
    Ok(samples)
}

/// Returns the class path to run the sender with.
fn compile() -> Result<String> {
    let libraries = jvm::classpath("rocketmq-client", server::Java::REFERENCE)?;
    let classes = workspace::scratch("bench")?;
    let mut javac = Command::new("javac");
    javac.args(["-Xlint:all", "-Werror", "-proc:none", "-classpath", &libraries, "-d"]);
    process::output(javac.arg(&classes).arg(workspace::root().join("interop/bench/Sender.java")))?;
    Ok(format!("{}:{libraries}", classes.display()))
}

/// The Java program, which runs a round for each line that it is given.
struct Sender {
    process: Process,
    input: PipeWriter,
    output: Lines<BufReader<PipeReader>>,
    sent: u64,
}

impl Sender {
    fn start(classpath: &str, server: &Server, shape: Shape) -> Result<Self> {
        let ((stdin, input), (output, stdout)) = (pipe()?, pipe()?);
        let mut java = jvm::java(classpath, server.logs(), server.ports().nameserver());
        java.args(["-Xms1g", "-Xmx1g", "bench.Sender", TOPIC, TAG]);
        java.args([shape.body_bytes, shape.connections, shape.in_flight].map(|n| n.to_string()));
        let process = Process::spawn(java.stdin(stdin).stdout(stdout))?;
        Ok(Self { process, input, output: BufReader::new(output).lines(), sent: 0 })
    }

    fn send(&mut self, limit: Limit) -> Result<Round> {
        writeln!(self.input, "{} {}", limit.duration.as_millis(), limit.messages)?;
        // The client's logging may print lines of its own.
        let mut lines = self.output.by_ref().map_while(Result::ok);
        let line = lines.find(|line| line.starts_with("round ")).context("the sender ended")?;
        let numbers: Vec<u64> =
            line.split(' ').skip(1).map(str::parse).collect::<Result<_, _>>()?;
        let [messages, refused, elapsed, p50, p99] = numbers[..] else {
            bail!("the sender printed `{line}`")
        };
        let [elapsed, p50, p99] = [elapsed, p50, p99].map(Duration::from_nanos);
        self.sent += messages;
        Ok(Round { messages, refused, elapsed, p50, p99 })
    }
}
