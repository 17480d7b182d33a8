//! The limits of remoting requests, from both sides.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kerolox_remoting::Format;

use super::*;

#[tokio::test]
async fn the_sizes_of_messages_names_and_filters() {
    let server = Capped::start(USUAL, &[]).await;
    server.holds(4 * MIB, "the limit is 4194304", |size| send("t", vec![7; size])).await;
    server.holds(MIB, "the limit is 4194304", |size| batch(4, &vec![7; size], "")).await;
    server.holds(65_536, "at most 65536 messages", |count| batch(count, b"x", "")).await;

    let with_value = |size| with(send("p", "x"), &[("i", &format!("k\x01{}", "v".repeat(size)))]);
    server.client.ok(with_value(1)).await;
    let stored = records(&server.client.ok(pull("p", 0, "*")).await)[0].properties.0.len();
    server.holds(32_767 - (stored - 1), "the limit is 32767", with_value).await;

    server.holds(127, "shorten it to 127", |size| send(&"t".repeat(size), "x")).await;
    server.holds(248, "shorten it to 248", |size| heartbeat(&"g".repeat(size), 1, "*")).await;
    server.holds(65_536, "at most 65536 queues", |count| with_queues("wide", count)).await;

    let filter = |kind: &str, text: String| {
        let subscription = json!({"expressionType": kind, "subString": text});
        request(46, &[]).with_json(&json!({"subscriptionData": subscription}))
    };
    server.holds(65_536, "shorten it to 65536", |size| filter("TAG", "t".repeat(size))).await;
    server.holds(65_536, "65536 bytes at most", |size| filter("SQL92", "a".repeat(size))).await;
    let nested =
        |depth| filter("SQL92", format!("{}a > 1{}", "(".repeat(depth), ")".repeat(depth)));
    server.holds(64, "at most 64 levels", nested).await;
    server.carries_on().await;
}

#[tokio::test]
async fn the_size_and_the_fields_of_a_frame() {
    let server = Capped::start(USUAL, &[]).await;
    let is_answered = async |bytes: Vec<u8>| {
        matches!(having_sent(server.broker, &bytes).await.read(&mut [0]).await, Ok(1))
    };
    let head = encode(&request(30, &[]));
    let of_size = |size: usize| {
        let length = (size as u32 - 4).to_be_bytes();
        [&length, &head[4..], &vec![0; size - head.len()]].concat()
    };
    let with_fields = |count| encode(&request(30, &vec![("key", "value"); count]));
    assert!(is_answered(of_size(16 * MIB)).await && !is_answered(of_size(16 * MIB + 1)).await);
    assert!(is_answered(with_fields(256)).await && !is_answered(with_fields(257)).await);
    for words in ["over the limit of 16777216", "over 256 fields"] {
        until("the cause is logged", async || server.log().contains(words)).await;
    }

    let empty_objects = "{},".repeat(5 * MIB);
    let body =
        format!(r#"{{"consumerDataSet":[{{"subscriptionDataSet":[{empty_objects}{{}}]}}]}}"#);
    server.client.refused(request(34, &[]).with_body(body), 29, "over 262144 objects").await;
    server.carries_on().await;
}

#[tokio::test]
async fn what_one_pull_query_or_acknowledgement_covers() {
    let server = Capped::start(USUAL, &[]).await;
    let client = &server.client;
    let count = async |request| records(&client.ok(request).await).len();
    client.ok(batch(16_385, b"x", "KEYS\x01small")).await;
    assert_eq!(count(pull("t", 0, "*")).await, 32);

    let query = |key| {
        let times = [("beginTimestamp", "0"), ("endTimestamp", "99999999999999")];
        with(request(12, &[("topic", "t"), ("key", key), ("maxNum", "5000")]), &times)
    };
    assert_eq!(count(query("small")).await, 1024);
    for _ in 0..3 {
        client.ok(batch(16, &vec![7; MIB / 4 - 1000], "KEYS\x01large")).await;
    }
    assert_eq!(count(pull("t", 16_385, "*")).await, 4);
    // The message that passes 8 MiB is the last.
    assert_eq!(count(query("large")).await, 33);

    let mut acks = Vec::new();
    while let Ok(popped) = client.call(pop(1024)).await.into_result() {
        let token: u64 = popped.fields.get("popTime").unwrap().parse().unwrap();
        acks.extend(records(&popped).iter().map(|record| (token, record.offset.0)));
    }
    let acknowledge = |count: usize| {
        let ack = |(token, offset): &(u64, u64)| {
            let bits = STANDARD.encode([1]);
            json!({"c": "g", "t": "t", "r": "0", "so": offset, "q": 0, "rq": 0, "pt": token, "it": 1, "b": bits})
        };
        let acks = Vec::from_iter(acks[..count].iter().map(ack));
        request(200_151, &[]).with_json(&json!({"acks": acks}))
    };
    server.holds(16_384, "from 1 to 16384", acknowledge).await;
    server.carries_on().await;
}

#[tokio::test]
async fn the_memory_of_all_members() {
    let server = Capped::start(USUAL, &[]).await;
    // A subscription counts as eight times its text, so each of these is a quarter of the limit.
    let quarter = |group| heartbeat(group, 128, &"t".repeat(65_500));
    let crowd = server.connect().await;
    all_ok(&crowd, ["a", "b", "c", "d"].map(quarter).into_iter()).await;
    let another = heartbeat("e", 1, &"t".repeat(65_500));
    server.client.refused(another.clone(), 1, "limit of 268435456 bytes of members").await;
    server.carries_on().await;
    crowd.0.close();
    until("there is room", async || server.client.call(another.clone()).await.code == 0).await;
}

#[tokio::test]
async fn the_size_of_the_key_value_configuration() {
    let server = Capped::start(USUAL, &[]).await;
    let client = Client::connect(server.nameserver, Format::Binary).await;
    let put =
        |key, size| request(100, &[("namespace", "n"), ("key", key), ("value", &"v".repeat(size))]);
    client.ok(put("k", 0)).await;
    let file = server.data.path().join("nameserver/kv");
    let room = 8 * MIB - file.metadata().unwrap().len() as usize;
    assert!(client.call(put("k", room + 1)).await.remark.contains("over 8388608 bytes"));
    client.ok(put("k", room)).await;
    server.carries_on().await;
}
