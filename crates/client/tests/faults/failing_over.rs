//! Masters that move, and name servers that have not heard of it.

use std::time::Duration;

use kerolox_client::{Client, Error};
use kerolox_remoting::protocol::route::{BrokerData, Route};
use kerolox_remoting::request::{PULL, ROUTE, SEND_SHORT as SEND};
use kerolox_remoting::{Frame, status};

use crate::fake::{Answer, Fake, TOPIC, message, settle, until};

/// So long that no test gets by through waiting it out.
const NEVER: Duration = Duration::from_secs(3600);

async fn client_of(name_servers: &[&Fake]) -> Client {
    let list = Vec::from_iter(name_servers.iter().map(|fake| fake.address.to_string()));
    Client::builder().name_servers(list.join(";")).connect().await.expect("the fakes answer")
}

#[tokio::test]
async fn a_name_server_that_knows_no_master_gives_way_to_one_that_does() {
    let (empty, masterless, good) = (Fake::start().await, Fake::start().await, Fake::start().await);
    empty.on(ROUTE, |_| Answer::With(Frame::new(status::NO_TOPIC)));
    let addresses = [(2, masterless.address.to_string())].into();
    let brokers = vec![BrokerData { addresses, broker_name: "b0".into(), cluster: "c".into() }];
    let route = Route { brokers, ..Route::default() };
    masterless.on(ROUTE, move |_| Answer::With(Frame::success().with_json(&route)));
    // Each client starts at a random one.
    for _ in 0..20 {
        let client = client_of(&[&empty, &masterless, &good]).await;
        client.producer("g").retries(0).send(message()).await.unwrap();
    }
    assert_eq!(good.count(SEND), 20);
}

#[tokio::test]
async fn a_name_server_that_repeats_a_failed_route_gives_way_to_another() {
    let (stale, current) = (Fake::start().await, Fake::start().await);
    stale.on(SEND, |_| Answer::With(Frame::new(status::UNAVAILABLE)));
    while stale.count(SEND) == 0 {
        let producer = client_of(&[&stale, &current]).await.producer("g");
        producer.timeout(NEVER).retries(4).send(message()).await.unwrap();
    }
}

#[tokio::test]
async fn a_silent_name_server_is_not_waited_for_again_and_again() {
    let (silent, good) = (Fake::start().await, Fake::start().await);
    silent.on(ROUTE, |_| Answer::Never);
    good.on(SEND, |_| Answer::With(Frame::new(status::UNAVAILABLE)));
    let producer = client_of(&[&silent, &good]).await.producer("g");
    producer.timeout(NEVER).retries(5).send(message()).await.unwrap_err();
    assert_eq!((silent.count(ROUTE), good.count(SEND)), (1, 6));
}

#[tokio::test]
async fn sends_and_pulls_leave_a_silent_master_once_the_route_names_another() {
    let (old, new) = (Fake::start().await, Fake::start().await);
    let client = old.client().await;
    let _stream = client.consumer("g").subscribe(TOPIC, "*").stream().await.unwrap();
    until("a pull is parked", || old.count(PULL) > 0).await;
    old.on(SEND, |_| Answer::Never);
    let producer = client.producer("g").timeout(NEVER);
    let send = tokio::spawn(async move { producer.send(message()).await });
    until("the send has left", || old.count(SEND) == 1).await;

    old.state.lock().brokers = vec![new.address];
    until("both have moved", || new.count(SEND) == 1 && new.count(PULL) > 0).await;
    send.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_send_without_retries_stays_with_a_silent_master_but_the_next_does_not() {
    let (old, new) = (Fake::start().await, Fake::start().await);
    let producer = old.client().await.producer("g").retries(0);
    producer.send(message()).await.unwrap();
    settle().await;
    old.on(SEND, |_| Answer::Never);
    old.state.lock().brokers = vec![new.address];
    let asked = old.count(ROUTE);
    let stuck = producer.clone().timeout(NEVER);
    let stuck = tokio::spawn(async move { stuck.send(message()).await });
    until("the route is read again", || old.count(ROUTE) > asked).await;
    settle().await;
    producer.send(message()).await.unwrap();
    assert!(!stuck.is_finished());

    drop(old);
    assert!(matches!(stuck.await.unwrap(), Err(Error::OutcomeUnknown { .. })));
    assert_eq!(new.count(SEND), 1);
}
