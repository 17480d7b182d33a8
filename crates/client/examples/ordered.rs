//! Handles each customer's events in the order they were sent.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example ordered`

use kerolox_client::{BoxError, Client, Message, StartFrom};
use tokio::sync::mpsc;

const TOPIC: &str = "example-ordered";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    client.admin().create_topic(TOPIC, 4).await?;

    // One key means one queue, and awaiting each send keeps the order there.
    let producer = client.producer("example-ordered");
    for event in ["ordered", "paid", "shipped"] {
        for customer in ["ada", "bo"] {
            let message = Message::new(TOPIC, format!("{customer} {event}"));
            producer.send(message.sharding_key(customer)).await?;
        }
    }

    let (handled, mut events) = mpsc::unbounded_channel();
    let consumer = client.consumer("example-ordered").subscribe(TOPIC, "*").ordered();
    let consumer = consumer
        .start_from(StartFrom::First)
        .start(move |delivery| {
            let handled = handled.clone();
            async move { Ok(handled.send(delivery.body().clone())?) }
        })
        .await?;
    for _ in 0..6 {
        println!("{:?}", events.recv().await.unwrap_or_default());
    }
    Ok(consumer.close().await?)
}
