//! Where is my message?

use rustix::process::Signal;

use super::*;

fn story(guest: &Guest, id: &Value) -> Value {
    guest.get(&format!("/messages/{}", id.as_str().unwrap()))
}

#[tokio::test]
async fn a_message_is_found_by_either_id_with_what_each_group_did() {
    let server = Server::start(&[]);
    let (guest, client) = (Guest::of(&server), server.connect().await);
    guest.post("/topics", json!({"topic": "t", "queues": 1}));
    guest.post("/topics/t/messages", json!({"body": "before"}));
    let body = "large enough to be compressed ".repeat(1000);
    let sent = guest
        .post("/topics/t/messages", json!({"body": body, "tag": "paid", "properties": {"n": 5}}));
    let mut members = Vec::new();
    for (group, filter, offset) in [
        ("consumed", ("SQL92", "n > 4"), 2),
        ("dead", ("TAG", "*"), 2),
        ("filtered", ("TAG", "refunded"), 2),
        ("filtered-sql", ("SQL92", "n > 5"), 2),
        ("recovered", ("TAG", "*"), 2),
        ("retrying", ("TAG", "paid"), 2),
        ("waiting", ("TAG", "*"), 0),
    ] {
        members.push(server.connect().await);
        join(members.last().unwrap(), group, filter).await;
        commit(&client, group, "t", offset).await;
    }
    for (group, level) in [("dead", "-1"), ("retrying", "18"), ("recovered", "1")] {
        send_back(&client, group, &sent, level).await;
    }
    until("the retry is due", async || client.read("%RETRY%recovered").await.len() == 1).await;
    commit(&client, "recovered", "%RETRY%recovered", 1).await;

    let letter = guest.get("/dead-letters/dead")["messages"][0]["offset_id"].take();
    let lower = sent["id"].as_str().unwrap().to_lowercase().into();
    for id in [&sent["id"], &sent["offset_id"], &letter, &lower] {
        let found = story(&guest, id);
        assert_eq!(
            [&found["body"], &found["offset"], &found["topic"]],
            [&json!(body), &json!(1), &json!("t")]
        );
        assert!(found["stored_size"].as_u64() < Some(1000));
        let groups = &found["groups"];
        assert_eq!(
            column(groups, "group"),
            "dead recovered retrying consumed filtered filtered-sql waiting"
        );
        assert_eq!(
            column(groups, "state"),
            "dead consumed retrying consumed filtered filtered waiting"
        );
        assert_eq!(column(groups, "failures"), "1 1 1 0 0 0 0");
        assert!(groups[2]["retry_at"].is_string() && groups[6]["ahead"] == 1);
    }
    guest.page(&format!("/messages/{}", letter.as_str().unwrap()));
    assert_eq!(column(&guest.get("/pending")["messages"], "group"), "retrying");

    // The same position on another host is another message.
    let foreign = format!("0A{}", &sent["offset_id"].as_str().unwrap()[2..]);
    guest.refused(&format!("/api/messages/{foreign}"), "", 404, "no message has the id");
    guest.refused("/messages/nonsense", "", 404, "Search by key");
}

#[tokio::test]
async fn timers_and_transactions_are_listed_and_followed_to_their_ends_across_a_restart() {
    let mut server = Server::start(&[]);
    let (guest, client) = (Guest::of(&server), server.connect().await);
    for (id, decision) in [("OPEN", None), ("COMMITTED", Some("8")), ("ROLLED-BACK", Some("12"))] {
        let properties = format!("TRAN_MSG\x01true\x02PGROUP\x01p\x02UNIQ_KEY\x01{id}\x02");
        let sent = client.ok(with(send("t", "half"), &[("i", &properties)])).await;
        let at =
            kerolox_message::OffsetId::parse(sent.fields.get("msgId").unwrap()).unwrap().position;
        if let Some(decision) = decision {
            let fields = [
                ("producerGroup", "p"),
                ("commitOrRollback", decision),
                ("tranStateTableOffset", "0"),
            ];
            client.ok(with(request(37, &fields), &[("commitLogOffset", &at.to_string())])).await;
        }
    }
    let timer =
        |delay: &str| guest.post("/topics/t/messages", json!({"body": delay, "delay": delay}));
    let soon = timer("200ms");
    let later =
        Vec::from_iter((1..=30).rev().map(|hours| timer(&format!("{hours}h"))["id"].take()));
    until("the timer has fired", async || story(&guest, &soon["offset_id"])["state"] == "queued")
        .await;

    server.stop(Signal::KILL);
    let server = Server::start_in(server.data.clone(), &[]);
    let guest = Guest::of(&server);
    for (id, states) in [
        (&json!("OPEN"), "transaction"),
        (&json!("COMMITTED"), "transaction-ended queued"),
        (&json!("ROLLED-BACK"), "transaction-ended"),
        (&soon["id"], "timer-ended queued"),
        (&later[0], "timer"),
    ] {
        let found = story(&guest, id);
        assert_eq!(column(&found["copies"], "state"), states);
        assert_eq!(found["state"], states.rsplit(' ').next().unwrap());
        guest.page(&format!("/messages/{}", id.as_str().unwrap()));
    }
    assert_eq!(column(&guest.get("/pending?kind=transactions")["messages"], "id"), "OPEN");
    let first = guest.get("/pending?topic=t");
    let second = guest.get(&format!("/pending?after={}", first["next"].as_str().unwrap()));
    let listed =
        [&first, &second].into_iter().flat_map(|page| page["messages"].as_array().unwrap());
    assert!(listed.map(|it| &it["id"]).eq(later.iter().rev()) && second["next"].is_null());
}
