//! Finding name servers and routes.

use std::time::Duration;

use kerolox_client::{Client, Error};
use kerolox_remoting::request::{HEARTBEAT, ROUTE, SEND_SHORT as SEND};
use kerolox_remoting::{Frame, status};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;

use crate::fake::{Answer, Fake, TOPIC, message, settle, skip, until};

/// Serves whatever `page` holds over HTTP, and returns the URL.
async fn web_server(page: watch::Receiver<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
    let url = format!("http://{}/nsaddr", listener.local_addr().expect("it is bound"));
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let _ = socket.read(&mut [0; 1024]).await;
            let page = page.borrow().clone();
            let response =
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{page}", page.len());
            let _ = socket.write_all(response.as_bytes()).await;
        }
    });
    url
}

#[tokio::test]
async fn name_servers_that_are_down_silent_or_unwell_are_passed_over() {
    // Bound and not listening, so that no other test is given the port.
    let down = TcpSocket::new_v4().unwrap();
    down.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (silent, unwell, good) = (Fake::start().await, Fake::start().await, Fake::start().await);
    silent.on(ROUTE, |_| Answer::Never);
    unwell.on(ROUTE, |_| Answer::With(Frame::new(status::SYSTEM_ERROR).with_remark("starting")));
    let bad = format!("{};{};{}", down.local_addr().unwrap(), silent.address, unwell.address);
    let builder = Client::builder().request_timeout(Duration::from_millis(1500));

    let error = builder.clone().name_servers(&bad).connect().await.unwrap_err();
    assert!(matches!(error, Error::NoNameServer { .. }));
    for cause in ["refused", "no answer", "starting"] {
        assert!(error.to_string().contains(cause), "{error}");
    }
    let client = builder.name_servers(format!("{bad};{}", good.address)).connect().await.unwrap();
    client.producer("g").send(message()).await.unwrap();
    assert_eq!(good.count(SEND), 1);
}

#[tokio::test]
async fn the_url_is_read_again_when_its_name_servers_fail() {
    let (old, new) = (Fake::start().await, Fake::start().await);
    let (page, shown) = watch::channel(format!("{}\r\n", old.address));
    let builder = Client::builder().name_server_url(web_server(shown).await);
    let admin = builder.clone().connect().await.unwrap().admin();
    admin.queues(TOPIC).await.unwrap();

    old.on(ROUTE, |_| Answer::With(Frame::new(status::UNAVAILABLE)));
    page.send_replace(new.address.to_string());
    for _ in 0..100 {
        if admin.queues(TOPIC).await.is_ok() {
            break;
        }
        settle().await;
    }
    assert_eq!(new.count(ROUTE), 1);

    for (bad_page, cause) in [("<html>".into(), "<html>"), (" ".repeat(20_000), "is over")] {
        page.send_replace(bad_page);
        let error = builder.clone().connect().await.unwrap_err();
        assert!(matches!(error, Error::NoNameServer { .. }) && error.to_string().contains(cause));
    }
}

#[tokio::test]
async fn a_known_route_outlasts_its_name_server() {
    let (name_server, broker) = (Fake::start().await, Fake::start().await);
    name_server.state.lock().brokers = vec![broker.address];
    let producer = name_server.client().await.producer("g");
    producer.send(message()).await.unwrap();
    settle().await;
    // As a name server does just after a restart.
    name_server.on(ROUTE, |_| Answer::With(Frame::new(status::NO_TOPIC)));
    let asked = name_server.count(ROUTE);
    broker.next(SEND, [Answer::With(Frame::new(status::UNAVAILABLE))]);
    producer.send(message()).await.unwrap();
    assert!(name_server.count(ROUTE) > asked);
}

#[tokio::test]
async fn routes_and_heartbeats_are_renewed_every_thirty_seconds() {
    let (old, added) = (Fake::start().await, Fake::start().await);
    let client = old.client().await;
    let stream = client.consumer("g").subscribe(TOPIC, "*").stream().await.unwrap();
    settle().await;
    let heartbeats = old.count(HEARTBEAT);
    old.state.lock().brokers.push(added.address);
    skip(20).await;
    settle().await;
    assert_eq!((stream.queues().len(), old.count(HEARTBEAT)), (1, heartbeats));

    skip(10).await;
    until("it reads the added broker", || stream.queues().len() == 2).await;
    until("both have a heartbeat", || {
        old.count(HEARTBEAT) > heartbeats && added.count(HEARTBEAT) > 0
    })
    .await;
}

#[tokio::test]
async fn a_malformed_route_is_an_error() {
    let fake = Fake::start().await;
    let admin = fake.client().await.admin();
    let huge = r#"{"queueDatas":[{"brokerName":"b","perm":6,"readQueueNums":4000000000}]}"#;
    for body in ["", "{", r#"{"brokerDatas":7}"#, huge, &"[".repeat(100_000)].map(String::from) {
        fake.next(ROUTE, [Answer::With(Frame::success().with_body(body))]);
        let outcome = admin.queues(TOPIC).await;
        assert!(matches!(outcome, Err(Error::Malformed { .. })), "{outcome:?}");
    }
}

#[tokio::test]
async fn clients_of_one_process_have_different_ids() {
    let fake = Fake::start().await;
    assert_ne!(fake.client().await.id(), fake.client().await.id());
    assert_eq!(fake.builder().client_id("mine").connect().await.unwrap().id(), "mine");
}
