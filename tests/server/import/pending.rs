//! What was still open when the Java broker ended.

use std::fs;

use kerolox_message::{Timestamp, sys_flag};
use kerolox_remoting::Frame;

use super::java_store::{FILE_BYTES, JavaStore, count};
use crate::harness::*;

const BOUND_FOR_T: [(&str, &str); 2] = [("REAL_TOPIC", "t"), ("REAL_QID", "0")];

/// A group without an offset begins at the end.
fn pop(group: &str, topic: &str) -> Frame {
    let names =
        [("consumerGroup", group), ("topic", topic), ("queueId", "-1"), ("maxMsgNums", "32")];
    let times =
        [("invisibleTime", "60000"), ("pollTime", "0"), ("bornTime", "0"), ("initMode", "1")];
    with(request(200_050, &names), &times)
}

#[tokio::test]
async fn a_timer_is_pending_by_its_turn_on_the_wheel() {
    let mut store = JavaStore::new(&["t"]);
    let (wheel_at, mut units) = (Timestamp::now().0 - 60_000, 0);
    let (before, after) = (wheel_at - 1000, wheel_at + 1000);
    for (body, due, turn, recalls) in [
        ("fired", before, Some(before), ""),
        ("fired at once", before, None, ""),
        ("rolled", after, Some(before), ""),
        ("rolled", after, Some(after), ""),
        ("at the hand", wheel_at, Some(wheel_at), ""),
        ("recalled", after, Some(after), ""),
        ("recall", after, Some(after), "t+recalled"),
        ("unread", before, None, ""),
    ] {
        let own = [("TIMER_OUT_MS", &*due.to_string()), ("TIMER_DEL_UNIQKEY", recalls)];
        let position = store.send("rmq_sys_wheel_timer", body, &[own, BOUND_FOR_T].concat());
        if let Some(turn) = turn {
            let fields: [&[u8]; 6] = [
                &52_u32.to_be_bytes(),
                &[0; 12],
                &(turn - 5).to_be_bytes(),
                &5_u32.to_be_bytes(),
                &position.to_be_bytes(),
                &[0; 16],
            ];
            // Two units to a file, and room to spare.
            store.write("timerlog", 130, units / 2 * 130 + units % 2 * 52, &fields.concat());
            units += 1;
        }
    }
    store.put("config/timercheck", [wheel_at, 0, 7].map(u64::to_be_bytes).as_flattened());
    assert_eq!(count(&store.import(&[]), "carried", "pending timers"), 3);

    let server = store.serve();
    let client = server.connect().await;
    until("they have fired", async || client.read("t").await.len() == 3).await;
    assert_eq!(client.read("t").await, ["unread", "at the hand", "rolled"]);
    client.refused(pull("rmq_sys_wheel_timer", 0, "*"), 16, "does not allow reading").await;
}

#[test]
fn a_transaction_is_open_once_unless_anything_has_decided_it() {
    let mut store = JavaStore::new(&["t"]);
    let halves = ["checked", "open", "open", "rolled back", "rolled back", "committed", "immune"];
    for body in halves {
        store.send("RMQ_SYS_TRANS_HALF_TOPIC", body, &BOUND_FOR_T);
    }
    store.send("RMQ_SYS_TRANS_OP_HALF_TOPIC", "3,6,", &[]);
    let copy = [&BOUND_FOR_T[..], &[("TRAN_PREPARED_QUEUE_OFFSET", "6")]].concat();
    store.send("RMQ_SYS_TRANS_HALF_TOPIC", "immune", &copy);
    store.send("RMQ_SYS_TRANS_HALF_TOPIC", "astray", &[("REAL_TOPIC", "gone"), ("REAL_QID", "0")]);
    // Its decision was lost in the crash.
    store.sys_flag = sys_flag::TRANSACTION_COMMIT;
    store.send("t", "committed", &[]);
    store.commit(&[("RMQ_SYS_TRANS_HALF_TOPIC@CID_RMQ_SYS_TRANS", 1)]);

    let report = store.import(&[]);
    assert_eq!(count(&report, "carried", "undecided transactions"), 1);
    assert_eq!(count(&report, "left", "pending messages"), 1);
}

#[test]
fn a_malformed_record_of_the_brokers_own_is_damage() {
    let mut store = JavaStore::new(&["t"]);
    store.send("SCHEDULE_TOPIC_XXXX", "bound for nowhere", &[]);
    store.refused(&["is damaged at byte 0", "REAL_TOPIC"]);
}

#[tokio::test]
async fn a_pop_retry_comes_again_from_its_queue_or_if_that_has_lost_it_is_a_dead_letter() {
    let mut store = JavaStore::new(&["t", "%RETRY%g+t"]);
    while store.send("t", "expired", &[]) < FILE_BYTES - 200 {}
    while store.send("t", "done", &[]) < FILE_BYTES {}
    store.send("t", "failed", &[]);
    store.reconsume_times = 3;
    for body in ["done", "expired", "failed"] {
        store.send("%RETRY%g+t", body, &[]);
    }
    fs::remove_file(store.path("commitlog/00000000000000000000")).unwrap();
    store.commit(&[("t@g", store.offsets["t"]), ("%RETRY%g+t@g", 1)]);
    store.put(
        "config/messageRequestMode.json",
        r#"{"messageRequestModeMap":{"t":{"g":{"mode":"POP"}}}}"#,
    );
    let report = store.import(&[]);
    assert_eq!(count(&report, "left", "POP retries"), 1);
    assert_eq!(count(&report, "carried", "groups in POP mode"), 1);

    let server = store.serve();
    let client = server.connect().await;
    let answer = client.ok(pop("g", "t")).await;
    assert_eq!(bodies(&answer), ["failed"]);
    assert_eq!(records(&answer)[0].reconsume_times, 3);
    assert_eq!(client.read("%DLQ%g").await, ["expired"]);
}

#[tokio::test]
async fn groups_whose_retry_topics_have_one_name_each_get_their_own() {
    let shared = "%RETRY%pay_eu_orders";
    let mut store = JavaStore::new(&["orders", "eu_orders", shared]);
    let groups = r#"{"subscriptionGroupTable":{"pay":{},"pay_eu":{},"pay_eu_orders":{}}}"#;
    store.put("config/subscriptionGroup.json", groups);
    for (topic, body) in [("orders", "of pay_eu"), ("eu_orders", "of pay")] {
        store.send(topic, body, &[]);
        store.send(shared, body, &[]);
    }
    let [pay, pay_eu, third] =
        ["pay", "pay_eu", "pay_eu_orders"].map(|it| format!("{shared}@{it}"));
    store.commit(&[
        ("orders@pay_eu", 1),
        ("eu_orders@pay", 1),
        (&pay, 1),
        (&pay_eu, 0),
        (&third, 1),
    ]);
    assert_eq!(count(&store.import(&[]), "left", "POP retries"), 0);

    let server = store.serve();
    let client = server.connect().await;
    assert_eq!(bodies(&client.ok(pop("pay_eu", "orders")).await), ["of pay_eu"]);
    assert_eq!(bodies(&client.ok(pop("pay", "eu_orders")).await), ["of pay"]);
    let fields = [("consumerGroup", "pay_eu_orders"), ("topic", shared), ("queueId", "0")];
    assert_eq!(client.ok(request(14, &fields)).await.fields.get("offset"), Some("1"));
    assert_eq!(client.read(shared).await, ["of pay_eu", "of pay"]);
}

#[tokio::test]
async fn every_message_that_a_pop_retry_could_be_a_copy_of_comes_again() {
    let mut store = JavaStore::new(&["t", "%RETRY%g_t"]);
    for (topic, body) in [("t", "done"), ("t", "failed"), ("%RETRY%g_t", "failed")] {
        store.send(topic, body, &[("UNIQ_KEY", "of the batch")]);
    }
    store.commit(&[("t@g", 2)]);
    store.import(&[]);
    let server = store.serve();
    assert_eq!(bodies(&server.connect().await.ok(pop("g", "t")).await), ["done", "failed"]);
}

#[tokio::test]
async fn a_lease_outlives_a_crash_that_took_its_groups_first_offset() {
    let mut store = JavaStore::new(&["t"]);
    store.offsets.insert("t".into(), 16);
    for body in ["earlier", "received"] {
        store.send("t", body, &[]);
    }
    for group in ["g", "deleted"] {
        let receive = format!(r#"{{"t":"t","c":"{group}","q":0,"so":17,"pt":1,"it":1,"n":1}}"#);
        store.send("rmq_sys_REVIVE_LOG_DefaultCluster", &receive, &[("TAGS", "ck")]);
    }
    assert_eq!(count(&store.import(&[]), "left", "pending messages"), 1);
    let server = store.serve();
    assert_eq!(bodies(&server.connect().await.ok(pop("g", "t")).await), ["received"]);
}
