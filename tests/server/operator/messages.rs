use serde_json::json;

use super::column;
use crate::harness::*;

#[tokio::test]
async fn a_list_merges_the_queues_by_time() {
    let server = Server::start(&["--no-auto-create-groups"]);
    server.prints("send t 1 2 3 4 5");
    server.prints("send t 6 7 8 --key late");
    let bodies = |flags: &str| column(&server.json(&format!("message list t {flags}")), "body");
    assert_eq!(bodies("--count 3"), "6 7 8");
    assert_eq!(bodies("--since 1h --count 3"), "1 2 3");
    assert_eq!(bodies("--key late"), "6 7 8");
    assert_eq!(bodies("--until 1h"), "");

    let sixth = &server.json("message list t --key late")[0];
    let at = sixth["stored_at"].as_str().unwrap();
    assert_eq!(bodies(&format!("--since {at}")), "6 7 8");
    assert_eq!(bodies(&format!("--until {at} --count 2")), "4 5");
    // A time in a table is local, and means the same when it is typed.
    let table = server.prints("message list t --count 8");
    let shown = table.lines().nth(1).unwrap()[..19].replace(' ', "~");
    assert_eq!(bodies(&format!("--since {shown}")), "1 2 3 4 5 6 7 8");
    assert_eq!(bodies(&format!("--until {shown}")), "");
    assert_eq!(bodies(&format!("--since {shown}Z")), "");
}

#[tokio::test]
async fn a_message_is_found_by_each_of_its_names_and_stays_harmless_text() {
    let server = Server::start(&[]);
    server.prints("topic create t --queues 1");
    let receipt = server.prints("send t \x1B[2Jhi --tag \x1B[1m");
    let (place, id) = receipt.trim().split_once(' ').unwrap();
    server.prints("consume t --group done --count 1");
    server.prints("group create behind");
    server.prints("group reset behind --topic t --to first --yes");

    let message = server.json(&format!("message show {place}"));
    assert_eq!(message["groups"], json!({"done": "passed", "behind": "waiting"}));
    for id in [id, message["offset_id"].as_str().unwrap()] {
        assert_eq!(server.json(&format!("message show t {id}")), message);
    }
    assert_eq!(server.prints(&format!("message show {place} --body")), "\x1B[2Jhi");
    for words in [&format!("message show {place}"), "message list t"] {
        let text = server.prints(words);
        assert!(text.contains(r"\u{1b}[2Jhi") && !text.contains('\x1B'), "{text}");
    }
    server.fails("message show t/broker-a/0@1", "no message is there");
    server.fails("message show t nothing", "no retained message");
}
