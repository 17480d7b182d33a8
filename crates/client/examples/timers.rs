//! Sends two timed messages, recalls one, and waits for the other.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example timers`

use std::time::{Duration, SystemTime};

use kerolox_client::{BoxError, Client, Message, StartFrom};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    client.admin().create_topic("timers", 1).await?;
    let producer = client.producer("timers");

    let in_an_hour = SystemTime::now() + Duration::from_secs(3600);
    let cancel = Message::new("timers", "cancel order 42").deliver_at(in_an_hour);
    let cancel = producer.send(cancel).await?;
    // The order was paid in time. RocketMQ 4 has no timers, and so gives no handle.
    if let Some(handle) = cancel.recall_handle() {
        producer.recall(handle).await?;
        println!("recalled {}", cancel.id());
    }

    let thanks = Message::new("timers", "thank the buyer").delay(Duration::from_secs(2));
    let thanks = producer.send(thanks).await?;
    let consumer = client.consumer("timers").subscribe("timers", "*");
    let mut due = consumer.start_from(StartFrom::First).stream().await?;
    while let Some(delivery) = due.recv().await.transpose()? {
        println!("{:?} came after {:.1?}", delivery.body(), delivery.born_at().elapsed()?);
        if delivery.id() == thanks.id() {
            break;
        }
    }
    due.close().await?;
    Ok(client.close().await?)
}
