//! `kerolox send`, `consume` and `bench` as a user runs them, against `kerolox serve`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Server {
    process: Child,
    name_server: String,
    _data: TempDir,
}

struct Outcome {
    is_success: bool,
    out: String,
    err: String,
}

fn kerolox(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kerolox"));
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

impl Server {
    fn start() -> Self {
        let data = tempfile::tempdir().expect("there is a temporary directory");
        let mut serve = kerolox(
            "serve --nameserver-port 0 --broker-port 0 --vip-port 0 --grpc-port 0 --http-port 0 --data-dir",
        );
        let mut process =
            serve.arg(data.path()).env("RUST_LOG", "warn").spawn().expect("it was built");
        let first = first_line(&mut process);
        let name_server = first.split(' ').next_back().expect("it names the address").into();
        Self { process, name_server, _data: data }
    }

    fn spawn(&self, arguments: &str) -> Child {
        let mut command = kerolox(arguments);
        command.env("NAMESRV_ADDR", &self.name_server).stderr(Stdio::piped());
        command.spawn().expect("it was built")
    }

    fn run(&self, arguments: &str, input: &[u8]) -> Outcome {
        let mut process = self.spawn(arguments);
        process.stdin.take().expect("it is piped").write_all(input).expect("it reads its input");
        let output = process.wait_with_output().expect("it ends");
        let [out, err] = [output.stdout, output.stderr].map(String::from_utf8);
        let (out, err) = (out.expect("it prints text"), err.expect("it prints text"));
        Outcome { is_success: output.status.success(), out, err }
    }

    fn succeed(&self, arguments: &str, input: &[u8]) -> String {
        let outcome = self.run(arguments, input);
        assert!(outcome.is_success, "`{arguments}` failed: {}", outcome.err);
        outcome.out
    }

    fn bodies(&self, consume: &str) -> Vec<String> {
        let out = self.succeed(consume, b"");
        out.lines().filter_map(|line| Some(line.split_once("  ")?.1.into())).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn first_line(process: &mut Child) -> String {
    let mut lines = BufReader::new(process.stdout.as_mut().expect("it is piped")).lines();
    lines.next().and_then(Result::ok).expect("it prints a line")
}

#[test]
fn lines_come_back_in_order_as_harmless_text() {
    let server = Server::start();
    let input = b"\xEF\xBB\xBFone\r\n\r\n\x1B[2Jtwo\n\xFF";
    assert_eq!(server.succeed("send t --sharding-key k", input).lines().count(), 3);
    // Without a group, reading moves nothing.
    for _ in 0..2 {
        assert_eq!(server.bodies("consume t --count 3"), ["one", r"\u{1b}[2Jtwo", r"\xff"]);
    }
    assert!(server.bodies("consume t --from last --idle 200ms").is_empty());
    assert_eq!(server.bodies("consume t --from 1h --count 1"), ["one"]);
}

#[test]
fn json_has_every_field_and_any_body() {
    let server = Server::start();
    server.succeed("send t other --tag other --sharding-key k", b"");
    let receipts =
        server.succeed("send t -t paid -k a -k b -p x=1=2 --sharding-key k", b"hi\n\xFF");
    let out = server.succeed("consume t --json --tags paid --count 2", b"");
    let lines: Vec<Value> = out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = &lines[0];
    assert_eq!([&first["body"], &first["tag"], &first["properties"]["x"]], ["hi", "paid", "1=2"]);
    assert_eq!((&first["keys"], &lines[1]["body_base64"]), (&json!(["a", "b"]), &json!("/w==")));
    let place = format!("t/broker-a/{}@1 {}", first["queue"], first["id"].as_str().unwrap());
    assert_eq!(receipts.lines().next(), Some(&*place));
}

#[test]
fn a_group_resumes_after_a_count_and_after_an_interrupt() {
    let server = Server::start();
    server.succeed("send t a b --sharding-key k", b"");
    assert_eq!(server.bodies("consume t --group g --count 1"), ["a"]);

    let mut following = server.spawn("consume t --group g");
    assert!(first_line(&mut following).ends_with("  b"));
    kill_process(Pid::from_child(&following), Signal::INT).unwrap();
    assert!(following.wait().unwrap().success());

    server.succeed("send t c --sharding-key k", b"");
    assert_eq!(server.bodies("consume t --group g --count 1"), ["c"]);
}

#[test]
fn a_failure_names_its_message_and_ends_the_sending() {
    let server = Server::start();
    let outcome = server.run("send t first  third --sharding-key k", b"");
    assert!(!outcome.is_success && outcome.err.contains("message 2: the body is empty"));
    server.succeed("send t last --sharding-key k", b"");
    assert_eq!(server.bodies("consume t --count 2"), ["first", "last"]);
}

#[test]
fn bench_reads_back_what_it_sent_and_deletes_its_topic() {
    let server = Server::start();
    let out = server.succeed("bench --count 500 --duration 1m", b"");
    assert!(out.contains("sent      500 messages") && out.contains("consumed  500 messages"));
    let topic = out.split([' ', ',']).nth(1).unwrap();
    let look = server.run(&format!("consume {topic} --idle 10ms"), b"");
    assert!(look.err.contains("no broker serves topic"), "{}", look.err);
}
