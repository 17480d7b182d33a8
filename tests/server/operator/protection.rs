//! Wrong clocks, outages, forgotten flags and failing disks: nothing is lost, and operators are told.

use std::sync::Arc;

use kerolox_client::{Error, StartFrom};
use rustix::process::Signal;
use tempfile::TempDir;

use super::column;
use crate::faults::{DAY_SECONDS, Faults};
use crate::harness::*;

const ROOT: &str = "--user root --password secret";

fn new_directory() -> Arc<TempDir> {
    Arc::new(TempDir::new().unwrap())
}

/// The topic has a retention of its own, so that being unread keeps nothing in it.
async fn send_to_strict_topic(server: &Server, count: usize) {
    server.prints("topic create t --queues 1 --retention 3d");
    let client = server.connect().await;
    for number in 0..count {
        client.ok(send("t", number.to_string())).await;
    }
}

/// Runs `kerolox cluster`. Gives whether it succeeded, and all that it printed.
fn cluster(node: &Server, words: &[&str]) -> (bool, String) {
    let mut command = kerolox();
    command.arg("cluster").args(words).args(["--peer", &node.peer.to_string()]);
    run(command.envs([CLUSTER_SECRET]))
}

fn finding(server: &Server, flags: &str, kind: &str) -> Option<String> {
    let findings = server.doctor(flags);
    let found = findings.as_array().unwrap().iter().find(|it| it["kind"] == kind)?;
    Some(found["problem"].as_str().unwrap().into())
}

#[tokio::test]
async fn a_step_of_the_clock_is_logged_and_deletes_nothing() {
    let faults = Faults::new();
    let mut server = faults.serve(new_directory(), &[]);
    send_to_strict_topic(&server, 100).await;
    // A stop logs the time, so the messages are known to be from before the step.
    server.stop(Signal::TERM);
    let server = faults.serve(server.data.clone(), &[]);
    faults.set_clock_ahead(4 * DAY_SECONDS);
    until("the step is logged", async || faults.log().contains("the clock has stepped")).await;
    until("it is followed", async || faults.log().contains("now follows the clock")).await;

    let problem = finding(&server, "", "expiry-pending").unwrap();
    assert!(problem.contains("100 messages past their retention, in t"), "{problem}");

    faults.set_clock_ahead(0);
    until("nothing is overdue", async || finding(&server, "", "expiry-pending").is_none()).await;
    assert_eq!(server.connect().await.read("t").await.len(), 100);
}

#[tokio::test]
async fn an_old_backup_is_whole_until_the_grace_ends_and_what_then_goes_unread_is_told() {
    let faults = Faults::new();
    faults.set_clock_ahead(-4 * DAY_SECONDS);
    let mut server = faults.serve(new_directory(), &[]);
    send_to_strict_topic(&server, 10).await;
    let place = [("consumerGroup", "g"), ("topic", "t"), ("queueId", "0"), ("commitOffset", "3")];
    server.connect().await.ok(request(15, &place)).await;
    server.stop(Signal::TERM);

    faults.set_clock_ahead(0);
    let server = faults.serve(server.data.clone(), &[]);
    until("the log says so", async || faults.log().contains("past their retention")).await;
    assert_eq!(column(&server.json("retention show")["overdue"], "overdue_messages"), "10");
    assert!(finding(&server, "", "expiry-pending").unwrap().contains("they expire in"));
    assert_eq!(server.connect().await.read("t").await.len(), 10);

    server.fails("retention end-grace", "add --yes");
    server.prints("retention end-grace --yes");
    until("it is logged", async || faults.log().contains("deleted unread")).await;
    let labels = ["topic=\"t\"", "group=\"g\""];
    assert_eq!(server.metric("kerolox_deleted_unread_messages_total", &labels), Some(7.0));
    assert!(finding(&server, "", "expired-unread").unwrap().contains('7'));

    let (errors, mut reported) = tokio::sync::mpsc::unbounded_channel();
    let consumer = server.client().await.consumer("g").subscribe("t", "*");
    let consumer = consumer.start_from(StartFrom::First);
    let _stream =
        consumer.on_error(move |error| drop(errors.send(error.clone()))).stream().await.unwrap();
    let error = tokio::time::timeout(PATIENCE, reported.recv()).await.unwrap().unwrap();
    assert!(matches!(error, Error::Expired { offset: 3, count: 7, .. }), "{error}");
}

#[tokio::test]
async fn a_node_with_a_wrong_clock_is_reported_and_does_not_lead() {
    let faults = Faults::new();
    faults.set_clock_ahead(4 * DAY_SECONDS);
    let start = |id: &str, flags: &[&str]| match id {
        "3" => faults.serve(new_directory(), flags),
        _ => Server::start(flags),
    };
    let nodes = Server::start_three_by(start).await;
    let is_reported = || cluster(&nodes[0], &["status"]).1.contains("The clock of node 3 is");
    until("the skew is reported", async || is_reported()).await;
    until("the doctor sees it", async || finding(&nodes[0], "", "clock-skew").is_some()).await;
    let (is_done, output) = cluster(&nodes[0], &["transfer", "3"]);
    assert!(!is_done && output.contains("the right time"), "{output}");
}

#[tokio::test]
async fn retention_is_stored_and_an_operator_changes_it() {
    let limits = |server: &Server| {
        let shown = &server.json("retention show")["brokers"];
        [column(shown, "retention"), column(shown, "retention_size")]
    };
    let mut server = Server::start(&["--retention", "30days", "--retention-size", "1GiB"]);
    assert_eq!(limits(&server), ["30days", "1073741824"]);
    server.stop(Signal::KILL);
    let mut server = Server::start_in(server.data.clone(), &[]);
    assert_eq!(limits(&server), ["30days", "1073741824"]);

    server.fails("retention set --time 7d", "add --yes");
    server.fails("retention set --size 10", "unit");
    server.fails("topic create t --retention-size 10", "unit");
    server.prints("retention set --size none");
    server.prints("retention set --time 7d --yes");
    server.stop(Signal::KILL);
    assert_eq!(limits(&Server::start_in(server.data.clone(), &[])), ["7days", "null"]);
}

#[tokio::test]
async fn one_node_with_other_flags_neither_shortens_retention_nor_opens_the_broker() {
    let start = |id: &str, flags: &[&str]| {
        let own: &[&str] = match id {
            "3" => &["--retention", "5s"],
            _ => &["--authorization", "--init-user=root:secret"],
        };
        Server::start(&[flags, own, &["--open-metrics"]].concat())
    };
    let nodes = Server::start_three_by(start).await;
    let run = |words: &str| nodes[0].run(&format!("{words} {ROOT}"));
    until("the user is made", async || run("user list").out.contains("root")).await;
    until("node 3 leads", async || cluster(&nodes[0], &["transfer", "3"]).0).await;
    until("node 3 serves", async || run("retention show").code == Some(0)).await;

    let shown = &nodes[0].json(&format!("retention show {ROOT}"))["brokers"];
    assert_eq!(
        [column(shown, "retention"), column(shown, "access_control")],
        ["3days", "authorization"]
    );
    for node in &nodes {
        let answer = node.connect().await.call(send("t", "unsigned")).await;
        assert!(answer.remark.contains("not signed"), "{answer:?}");
    }
    let status = cluster(&nodes[0], &["status"]).1;
    assert!(status.contains("5s on node 3") && status.contains("off on node 3"), "{status}");
    assert!(finding(&nodes[0], ROOT, "flags-differ").is_some());
}

#[tokio::test]
async fn an_operator_turns_access_control_on_and_off() {
    let server = Server::start(&["--authentication", "--init-user=root:secret"]);
    server.fails("user enforce off --yes", "not signed");
    server.fails(&format!("user enforce off {ROOT}"), "add --yes");
    server.prints(&format!("user enforce off --yes {ROOT}"));
    server.connect().await.ok(send("t", "unsigned")).await;
    server.prints(&format!("user enforce authorization --yes {ROOT}"));
    server.fails("user list", "not signed");
}

#[tokio::test]
async fn a_send_whose_sync_fails_is_not_said_to_be_unstored() {
    let faults = Faults::new();
    let mut server = faults.serve(new_directory(), &[]);
    let client = server.connect().await;
    client.ok(send("t", "synced")).await;
    faults.fail_syncs();
    let answer = client.call(send("t", "uncertain")).await;
    server.stop(Signal::KILL);

    // A command of the broker's own may have met the failure first. Then the send was never written.
    let restarted = Server::start_in(server.data.clone(), &[]);
    let is_stored = restarted.connect().await.read("t").await.len() == 2;
    assert_eq!(answer.code, if is_stored { 1 } else { 14 }, "{answer:?}");
}
