//! Name servers and brokers as processes of their own.

use futures_util::future::join_all;
use kerolox_remoting::Format;
use kerolox_remoting::protocol::admin::TopicTable;
use kerolox_remoting::protocol::route::Route;
use rustix::process::Signal;

use crate::harness::*;
use crate::requests::heartbeat;

fn broker(name: &str, nameservers: &[&Server]) -> Server {
    let list: Vec<_> = nameservers.iter().map(|server| server.nameserver.to_string()).collect();
    Server::start_as("broker", &["-n", &list.join("; "), "--broker-name", name, "--flush", "async"])
}

fn replaceable_nameserver() -> Server {
    Server::start_as("nameserver", &["--nameserver-port", &reserved_address().port().to_string()])
}

/// An empty name server on the port of one that is killed.
fn replace(nameserver: &mut Server) {
    nameserver.stop(Signal::KILL);
    let port = nameserver.nameserver.port().to_string();
    *nameserver = Server::start_as("nameserver", &["--nameserver-port", &port]);
}

async fn brokers_of(nameserver: &Server, topic: &str) -> Vec<String> {
    let route: Route = nameserver.route(topic).await.json().unwrap_or_default();
    route.brokers.into_iter().map(|broker| broker.broker_name).collect()
}

#[tokio::test]
async fn brokers_join_and_leave_every_name_server_and_any_one_is_enough() {
    let (first, mut second) = (replaceable_nameserver(), replaceable_nameserver());
    let (mut a, b) = (broker("a", &[&first, &second]), broker("b", &[&first, &second]));
    for nameserver in [&first, &second] {
        until("both have joined", async || brokers_of(nameserver, "TBW102").await == ["a", "b"])
            .await;
    }
    a.connect().await.ok(put_topic("t")).await;
    b.connect().await.ok(send("t", "made by its first send")).await;
    for nameserver in [&first, &second] {
        assert_eq!(brokers_of(nameserver, "t").await, ["a", "b"]);
    }

    drop(first);
    replace(&mut second);
    until("both are back", async || brokers_of(&second, "t").await == ["a", "b"]).await;
    b.connect().await.ok(put_topic("u")).await;
    assert_eq!(brokers_of(&second, "u").await, ["b"]);
    assert!(a.stop(Signal::TERM).success());
    until("one has left", async || brokers_of(&second, "t").await == ["b"]).await;
}

#[tokio::test]
async fn an_assignment_covers_the_queues_of_all_brokers_whichever_is_asked() {
    let a = Server::start(&[]);
    let b = broker("broker-b", &[&a]);
    until("it has joined", async || brokers_of(&a, "TBW102").await.len() == 2).await;
    let clients = [a.connect().await, b.connect().await];
    for client in &clients {
        client.ok(put_topic("t")).await;
        client.ok(heartbeat("c", "*")).await;
    }
    let body = r#"{"topic":"t","consumerGroup":"g","clientId":"c","strategyName":"AVG"}"#;
    for client in &clients {
        let answer = client.ok(request(400, &[]).with_body(body)).await;
        assert_eq!(
            ["broker-a", "broker-b"].map(|name| text(&answer).matches(name).count()),
            [2, 2]
        );
    }
}

#[test]
fn a_broker_needs_a_list_of_name_servers() {
    let data = tempfile::tempdir().unwrap();
    for flags in [&[][..], &["-n", " ; "], &["-n", "a:b"]] {
        let output = command("broker", data.path(), flags).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && complaint.contains("--name-server"), "{complaint}");
    }
}

#[tokio::test]
async fn seventy_thousand_topics_reach_a_restarted_name_server_and_list_by_pages() {
    const TOPICS: usize = 70_000;
    let name = |number: usize| format!("{number:0>120}");
    let mut nameserver = replaceable_nameserver();
    let broker = broker("z", &[&nameserver]);
    let client = broker.connect().await;
    for first in (0..TOPICS).step_by(1000) {
        join_all((first..first + 1000).map(|number| client.ok(put_topic(&name(number))))).await;
    }

    replace(&mut nameserver);
    until("the last page is in", async || nameserver.route("z").await.code == 0).await;
    let routes = Client::connect(nameserver.nameserver, Format::Json).await;
    for first in (0..TOPICS).step_by(1000) {
        let route = |number| routes.ok(request(105, &[("topic", &name(number))]));
        join_all((first..first + 1000).map(route)).await;
    }
    let mut listed = Vec::new();
    while listed.len() < TOPICS {
        let page = client.ok(request(21, &[("topicSeq", &listed.len().to_string())])).await;
        listed.extend(page.json::<TopicTable>().unwrap().topics.into_keys());
    }
    assert!(listed.into_iter().take(TOPICS).eq((0..TOPICS).map(name)));
}
