//! What is left once a client is closed, or it or one of its calls is dropped.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use kerolox_client::{Client, Error, PullConsumer, PushConsumer};
use kerolox_remoting::request::{MEMBERS, PULL, UNREGISTER_CLIENT};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::fake::{Answer, Fake, TOPIC, message, until};

/// Runs the test and the fake on separate runtimes, so that the test's tasks are all the client's.
fn with_fake(test: impl AsyncFnOnce(&Fake)) {
    let servers = Runtime::new().expect("threads can be started");
    let fake = servers.block_on(Fake::start());
    fake.state.lock().stored = 100;
    let own = Builder::new_current_thread().enable_all().build().expect("it needs no thread");
    own.block_on(test(&fake));
}

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

/// Has a producer, a stream and a handler that never ends at work.
async fn put_to_work(client: &Client) -> Result<(PushConsumer, PullConsumer), Error> {
    client.producer("p").send(message()).await?;
    let mut stream = client.consumer("streams").subscribe(TOPIC, "*").stream().await?;
    stream.recv().await.transpose()?;
    let stuck = client.consumer("stuck").subscribe(TOPIC, "*").ordered();
    let token = Arc::new(());
    let watched = Arc::downgrade(&token);
    let stuck = stuck.close_timeout(Duration::from_millis(10)).start(move |_| {
        let token = token.clone();
        async move { (pending().await, token).0 }
    });
    let stuck = stuck.await?;
    until("the handler runs", || watched.strong_count() > 1).await;
    Ok((stuck, stream))
}

#[test]
fn closing_unregisters_and_leaves_no_task() {
    with_fake(async |fake| {
        let client = fake.client().await;
        let (consumer, mut stream) = put_to_work(&client).await.unwrap();
        assert!(tasks() > 20);
        client.close().await.unwrap();
        assert_eq!((tasks(), fake.count(UNREGISTER_CLIENT)), (0, 3));

        assert!(stream.recv().await.is_none());
        assert!(matches!(consumer.subscribe("u", "*").await, Err(Error::Closed)));
        assert!(matches!(client.producer("p").send(message()).await, Err(Error::Closed)));
        assert!(matches!(client.admin().queues(TOPIC).await, Err(Error::Closed)));
        client.close().await.unwrap();
    });
}

#[test]
fn dropping_everything_saves_progress_and_frees_everything() {
    with_fake(async |fake| {
        let token = Arc::new(());
        let hooks = token.clone();
        let builder = fake.builder().after_request(move |_| drop(hooks.clone()));
        let client = builder.connect().await.unwrap();
        drop(put_to_work(&client).await.unwrap());
        drop(client);
        until("no task is left", || tasks() == 0).await;
        assert_eq!((Arc::strong_count(&token), fake.committed()), (1, Some(0)));
    });
}

#[test]
fn a_start_that_is_dropped_half_way_leaves_the_group() {
    with_fake(async |fake| {
        fake.next(MEMBERS, [Answer::Never]);
        let client = fake.client().await;
        let consumer = client.consumer("g").subscribe(TOPIC, "*");
        tokio::select! {
            _ = consumer.clone().start(|_| async { Ok(()) }) => panic!("it started"),
            () = until("it asks for the members", || fake.count(MEMBERS) == 1) => {}
        }
        until("it leaves", || fake.count(UNREGISTER_CLIENT) == 1).await;
        assert_eq!(fake.count(PULL), 0);
        assert_eq!(consumer.stream().await.unwrap().recv().await.unwrap().unwrap().offset(), 0);
    });
}
