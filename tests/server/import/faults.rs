//! What an import refuses, and what it makes of a crash.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use kerolox_import::Import;
use kerolox_message::Timestamp;
use rustix::fs::FlockOperation;

use super::java_store::{FILE_BYTES, JavaStore, count};
use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);

/// Four messages, a second apart. Gives their positions.
fn four() -> (JavaStore, [u64; 4]) {
    let mut store = JavaStore::new(&["t"]);
    let positions = ["a", "b", "c", "d"].map(|body| {
        store.stored_at = store.stored_at + SECOND;
        store.send("t", body, &[])
    });
    (store, positions)
}

fn import_of(store: &JavaStore) -> Import {
    Import {
        from: store.path(""),
        commit_log: Vec::new(),
        cluster_name: "c".into(),
        broker_name: "b".into(),
        delay_levels: Vec::new(),
        now: Timestamp::now(),
    }
}

fn spoil_body(store: &JavaStore, position: u64) {
    store.write("commitlog", FILE_BYTES, position + 88, b"?");
}

#[test]
fn a_store_in_use_and_a_target_that_is_unfit_are_refused() {
    let (store, _) = four();
    let lock = File::options().write(true).open(store.path("lock")).unwrap();
    rustix::fs::fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).unwrap();
    store.refused(&["is in use", "stop the Java broker"]);
    drop(lock);

    let inside = store.import_into(&store.path("new/data"), &[]);
    assert!(String::from_utf8_lossy(&inside.stderr).contains("never written to"), "{inside:?}");
    assert!(!store.path("new").exists());

    let leftovers = store.data.path().join("importing");
    std::os::unix::fs::symlink(store.path("commitlog"), &leftovers).unwrap();
    store.refused(&["never written to"]);
    fs::remove_file(leftovers).unwrap();

    fs::write(store.data.path().join("other"), "").unwrap();
    store.refused(&["is not empty"]);
}

#[test]
fn too_little_space_is_refused() {
    let mut store = JavaStore::new(&["t"]);
    store.indexes = false;
    store.send("t", "a", &[]);
    let log = File::options().write(true).open(store.path("commitlog/00000000000000000000"));
    log.unwrap().set_len(15 << 40).unwrap();
    store.refused(&["MiB free", "free some space"]);
}

#[test]
fn what_cannot_be_read_is_named_with_the_way_round_it() {
    let compacted = r#"{"topicConfigTable":{"c":{"attributes":{"cleanup.policy":"COMPACTION"}}}}"#;
    for (file, contents, words) in [
        ("dledger-n0/data/0", "", ["DLedger", "move live"]),
        ("consumequeue/000012.sst", "data", ["queues in RocksDB", "move live"]),
        (
            "config/consumerOffsets/000004.log",
            "data",
            ["offsets in RocksDB", "rocksDBConfigToJson"],
        ),
        ("kvStore/000004.log", "data", ["POP messages in RocksDB", "drain"]),
        ("rocksdbstore/000004.log", "data", ["timers, transactions or keys", "move live"]),
        ("config/consumerOffset.json.bak", "{\"offsetT", ["json.bak is damaged", "line 1"]),
        ("config/users/000009.sst", "data", ["000009.sst holds damage", "make the users anew"]),
        ("consumequeue/%LMQ%a/0/0", "", ["light queues", "parent topics"]),
        ("config/topics.json", compacted, ["compacted topic \"c\"", "delete it"]),
        ("config/topics.json", "", ["topics.json is missing", "storePathRootDir"]),
        ("config/consumerOffset.json", "{\"offsetT", ["consumerOffset.json is damaged", "line 1"]),
    ] {
        let (store, _) = four();
        store.put(file, contents);
        store.refused(&words);
    }
    let (store, _) = four();
    fs::remove_dir_all(store.path("commitlog")).unwrap();
    store.refused(&["has no commit log", "storePathCommitLog"]);
}

#[test]
fn damage_is_reported_by_file_and_position() {
    for has_crashed in [false, true] {
        let (store, [_, b, ..]) = four();
        if has_crashed {
            store.crash(store.stored_at);
        }
        spoil_body(&store, b);
        store.refused(&[&format!("commitlog/00000000000000000000 is damaged at byte {b}"), "CRC"]);
    }

    let (mut store, _) = four();
    while store.send("t", "more", &[]) < 2 * FILE_BYTES {}
    fs::remove_file(store.path(&format!("commitlog/{FILE_BYTES:020}"))).unwrap();
    store.refused(&["00000000000000000000 is damaged at byte 4096", "the next file is"]);

    // Only the body is under a CRC. This is the queue's number.
    let (store, [.., d]) = four();
    store.write("commitlog", FILE_BYTES, d + 15, &[1]);
    store.refused(&["consumequeue/t/0 disagrees", "offset 3"]);
}

#[test]
fn whichever_bytes_are_spoilt_no_queued_message_goes_missing_in_silence() {
    let mut store = JavaStore::new(&["t", "%RETRY%g_t"]);
    let bound = [("REAL_TOPIC", "t"), ("REAL_QID", "0"), ("TIMER_OUT_MS", "5")];
    for topic in [
        "t",
        "SCHEDULE_TOPIC_XXXX",
        "rmq_sys_wheel_timer",
        "RMQ_SYS_TRANS_HALF_TOPIC",
        "t",
        "%RETRY%g_t",
        "t",
    ] {
        store.send(topic, "a", &bound);
    }
    store.commit(&[("t@g", 1)]);
    store.put("config/timercheck", [0; 24]);
    store.put("timerlog/00000000000000000000", [&52_u32.to_be_bytes()[..], &[0; 48]].concat());
    store.crash(store.stored_at + SECOND);
    let import = import_of(&store);
    let (mut refusals, mut successes) = (0, 0);
    for (name, used) in [
        ("commitlog/00000000000000000000", store.position + 8),
        ("consumequeue/t/0/00000000000000000000", 80),
        ("timerlog/00000000000000000000", 48),
        ("config/timercheck", 20),
        ("checkpoint", 12),
    ] {
        let (file, whole) = (store.path(name), fs::read(store.path(name)).unwrap());
        let file = File::options().write(true).open(file).unwrap();
        for (at, bytes) in (0..used).flat_map(|at| [(at, [0; 4]), (at, [0xFF; 4])]) {
            file.write_all_at(&bytes, at).unwrap();
            match import.dry_run(store.data.path(), &mut |_, _| {}) {
                Ok(report) => {
                    let is_told = report.carried.messages == 3 || !report.left.is_empty();
                    assert!(is_told, "{name} at {at}: {report:?}");
                    successes += 1;
                }
                Err(_) => refusals += 1,
            }
            file.write_all_at(&whole, 0).unwrap();
        }
    }
    assert!(refusals > 0 && successes > 0);
}

#[tokio::test]
async fn after_a_kill_what_was_not_indexed_comes_over_and_a_torn_message_does_not() {
    let (mut store, _) = four();
    store.indexes = false;
    store.send("t", "unindexed", &[]);
    let torn = store.send("t", "torn", &[]);
    spoil_body(&store, torn);
    store.crash(store.stored_at);
    store.put("config/consumerOffset.json", "{\"offsetT");
    store.put(
        "config/consumerOffset.json.bak",
        "\u{feff}{\"offsetTable\":{\r\n\"t@g\":{0:2\r\n}}}\r\n",
    );
    assert_eq!(count(&store.import(&[]), "left", "torn end of the log"), 1);

    let server = store.serve();
    let client = server.connect().await;
    assert_eq!(super::offset(&client, 14, "t").await, 2);
    assert_eq!(client.read("t").await, ["a", "b", "c", "d", "unindexed"]);
}

#[tokio::test]
async fn after_a_power_cut_the_log_ends_at_the_first_flaw_past_what_was_synced() {
    let (store, [.., c, _]) = four();
    store.crash(store.stored_at - 2 * SECOND);
    store.write("commitlog", FILE_BYTES, c, &[0; 64]);
    assert_eq!(count(&store.import(&[]), "left", "torn end of the log"), 1);
    assert_eq!(store.serve().connect().await.read("t").await, ["a", "b"]);
}

#[tokio::test]
async fn no_broker_starts_on_an_interrupted_import_and_it_can_be_made_again() {
    let (store, _) = four();
    // What a kill would leave, at each report of progress.
    let mut remains = Vec::new();
    let progress = &mut |_, _| {
        let copy = tempfile::tempdir().unwrap();
        let mut command = Command::new("cp");
        assert!(run(command.arg("-a").arg(store.data.path().join(".")).arg(copy.path())).0);
        remains.push(Arc::new(copy));
    };
    // It blocks, which the runtime's thread may not.
    let import = || import_of(&store).run(store.data.path(), progress).unwrap();
    std::thread::scope(|scope| drop(scope.spawn(import)));
    store.refused(&["is not empty"]);

    assert!(remains.len() >= 2, "it reads, and then verifies");
    for data in remains {
        let (is_success, printed) = run(&mut serve(data.path(), &[]));
        assert!(!is_success && printed.contains("has not finished"), "{printed}");
        assert!(store.import_into(data.path(), &[]).status.success());
        let server = Server::start_in(data, &[]);
        assert_eq!(server.connect().await.read("t").await, ["a", "b", "c", "d"]);
    }
}
