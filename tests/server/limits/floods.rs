//! Floods of new things. Those that reach a limit take long, and `docs/testing.md` has their command.

use std::ops::Range;

use kerolox_remoting::Format;
use rustix::process::Signal;

use super::*;

const ASYNC: [&str; 1] = ["--flush=async"];
const ROOMY: Caps = Caps { memory_mib: 3072, ..USUAL };

/// The topics that a broker makes for itself, and the two of [`Capped`].
const FIRST_TOPICS: usize = 8;

fn chunks(all: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    all.clone().step_by(size).map(move |first| first..all.end.min(first + size))
}

/// Any request of a consumer makes its group.
fn get_group(number: usize) -> Frame {
    request(352, &[("group", &format!("g{number}"))])
}

#[tokio::test]
async fn new_topics_and_groups_hold_up_no_other_client() {
    let server = Capped::start(USUAL, &ASYNC).await;
    let flooder = server.connect().await;
    let new = |number| [send(&format!("t{number}"), "x"), get_group(number)];
    let mut served = 0;
    tokio::select! {
        () = all_ok(&flooder, (0..2000).flat_map(new)) => {}
        () = async { loop { server.carries_on().await; served += 1; } } => {}
    }
    assert!(served >= 10, "{served}");
    assert_eq!(server.route("t1999").await.code, 0);
}

#[tokio::test]
#[ignore = "a soak"]
async fn a_million_topics() {
    let mut server = Capped::start(ROOMY, &ASYNC).await;
    server.carries_on().await;
    for numbers in chunks(FIRST_TOPICS..999_999, 10_000) {
        let topic =
            |number| json!({"topicName": format!("t{number}"), "perm": 6, "writeQueueNums": 1});
        let body = json!({"topicConfigList": Vec::from_iter(numbers.map(topic))});
        server.client.ok(request(18, &[]).with_json(&body)).await;
    }
    server.client.ok(send("last", "x")).await;
    assert!(server.server.stop(Signal::TERM).success());

    let server = Capped::start_in(server.data.clone(), ROOMY, &ASYNC).await;
    for request in [send("more", "x"), put_topic("more")] {
        server.client.refused(request, 1, "limit of 1000000 topics").await;
    }
    server.carries_on().await;
    assert_eq!(server.route("last").await.code, 0);
    server.client.ok(request(215, &[("topic", "last")])).await;
    server.client.ok(send("more", "x")).await;
}

#[tokio::test]
#[ignore = "a soak"]
async fn a_quarter_of_a_million_groups() {
    let server = Capped::start(USUAL, &ASYNC).await;
    server.carries_on().await;
    all_ok(&server.connect().await, (1..250_000).map(get_group)).await;
    for request in [get_group(0), heartbeat("more", 1, "*")] {
        server.client.refused(request, 1, "limit of 250000 consumer groups").await;
    }
    server.carries_on().await;
    server.client.ok(request(207, &[("groupName", "g1"), ("cleanOffset", "true")])).await;
    server.client.ok(get_group(0)).await;
}

#[tokio::test]
#[ignore = "a soak"]
async fn ten_million_offsets() {
    let server = Capped::start(ROOMY, &ASYNC).await;
    server.client.ok(with_queues("t", 50_000)).await;
    // A group's first receive gives it an offset in every queue.
    for group in 0..200 {
        let fields = [("consumerGroup", &*format!("g{group}")), ("queueId", "-1")];
        assert_eq!(server.client.call(with(pop(1), &fields)).await.code, 210);
    }
    let commit = |group| {
        request(
            15,
            &[("consumerGroup", group), ("topic", "t"), ("queueId", "0"), ("commitOffset", "0")],
        )
    };
    server.client.refused(commit("more"), 1, "limit of 10000000 committed offsets").await;
    server.client.ok(commit("g0")).await;
    server.carries_on().await;
}

#[tokio::test]
#[ignore = "a soak"]
async fn a_million_locks() {
    let server = Capped::start(ROOMY, &ASYNC).await;
    server.client.ok(with_queues("t", 50_000)).await;
    let lock = async |group: usize, count| {
        let queue = |number| json!({"topic": "t", "brokerName": "broker-a", "queueId": number});
        let queues = Vec::from_iter((0..count).map(queue));
        let body = json!({"consumerGroup": format!("g{group}"), "clientId": "c", "mqSet": queues});
        text(&server.client.ok(request(41, &[]).with_json(&body)).await).matches("queueId").count()
    };
    for group in 0..20 {
        assert_eq!(lock(group, 50_000).await, 50_000);
    }
    assert_eq!([lock(20, 1).await, lock(0, 1).await], [0, 1]);
    server.carries_on().await;
}

#[tokio::test]
#[ignore = "a soak"]
async fn a_hundred_thousand_leases_in_one_queue() {
    let server = Capped::start(USUAL, &ASYNC).await;
    all_ok(&server.client, (0..11).map(|_| batch(10_000, b"x", ""))).await;
    let mut leased = 0;
    while let Ok(popped) = server.client.call(pop(1000)).await.into_result() {
        leased += records(&popped).len();
    }
    assert_eq!(leased, 100_000);
    server.carries_on().await;
}

#[tokio::test]
async fn requests_in_flight_on_one_connection() {
    let server = Capped::start(USUAL, &[]).await;
    let parked =
        |opaque| encode(&Frame { opaque, format: Format::Binary, ..parked(pull("t", 0, "*")) });
    let mut socket =
        having_sent(server.broker, &[parked(1).repeat(65_536), parked(2)].concat()).await;
    let refusal = first_answer(&mut socket).await;
    assert!(refusal.opaque == 2 && refusal.remark.contains("65536 requests"), "{refusal:?}");
    server.carries_on().await;
}
