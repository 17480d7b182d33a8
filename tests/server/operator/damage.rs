//! Bits that flip in the files of running servers.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::harness::*;

const BODY: &str = "a body that is easy to find";

fn segment(server: &Server) -> PathBuf {
    server.data.path().join("broker/00000000000000000000.log")
}

fn find_body(server: &Server) -> Option<usize> {
    let bytes = fs::read(segment(server)).unwrap();
    bytes.windows(BODY.len()).position(|window| window == BODY.as_bytes())
}

fn flip_a_bit(server: &Server) {
    let offset = find_body(server).unwrap() as u64;
    let file = fs::OpenOptions::new().write(true).open(segment(server)).unwrap();
    file.write_at(&[BODY.as_bytes()[0] ^ 1], offset).unwrap();
}

async fn three_with_messages() -> Vec<Server> {
    let nodes = Server::start_three().await;
    let client = nodes[0].connect().await;
    for body in ["before", BODY, "after"] {
        client.ok(send("t", body)).await;
    }
    until("all have it", async || nodes.iter().all(|node| find_body(node).is_some())).await;
    nodes
}

#[tokio::test]
async fn damage_is_repaired_on_the_leader_by_a_pull_and_on_a_follower_by_scrubbing() {
    let nodes = three_with_messages().await;
    flip_a_bit(&nodes[0]);
    flip_a_bit(&nodes[1]);
    assert_eq!(nodes[2].connect().await.read("t").await, ["before", BODY, "after"]);
    assert!(find_body(&nodes[0]).is_some());

    let is_repaired = async || nodes[1].metric("kerolox_repairs_total", &[]) == Some(1.0);
    until("the follower has repaired itself", is_repaired).await;
    assert!(find_body(&nodes[1]).is_some());
    assert_eq!(nodes[1].metric("kerolox_damaged_places", &[]), Some(0.0));
}

#[tokio::test]
async fn a_message_that_is_damaged_everywhere_is_reported_once_and_then_passed_over() {
    let nodes = three_with_messages().await;
    nodes.iter().for_each(flip_a_bit);
    let client = nodes[1].connect().await;
    // A follower says nothing of a message until it has applied it.
    let says_so = async || client.call(pull("t", 1, "*")).await.remark.contains("every copy");
    until("the error says so", says_so).await;
    assert_eq!(bodies(&client.ok(pull("t", 1, "*")).await), ["after"]);

    let outcome = nodes[0].run("doctor");
    assert!(
        outcome.code != Some(0) && outcome.out.contains("is damaged in 1 place"),
        "{}",
        outcome.out
    );
}

#[tokio::test]
async fn a_single_server_reports_what_scrubbing_finds() {
    let (server, log) = Server::start_logging(&[]);
    server.connect().await.ok(send("t", BODY)).await;
    flip_a_bit(&server);
    until("it is found", async || server.metric("kerolox_damaged_places", &[]) == Some(1.0)).await;

    until("it is logged", async || log().contains("00000000000000000000.log is damaged at byte"))
        .await;
    let outcome = server.run("doctor");
    assert!(outcome.code != Some(0) && outcome.out.contains("kerolox check"), "{}", outcome.out);
}
