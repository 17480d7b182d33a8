//! A handler fails, and the broker delivers its message again.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example retries`

use std::sync::Arc;

use kerolox_client::{BoxError, Client, Message, StartFrom};
use tokio::sync::Notify;

const TOPIC: &str = "example-retries";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    client.producer("example-retries").send(Message::new(TOPIC, "charge the card")).await?;

    let done = Arc::new(Notify::new());
    let succeeded = done.clone();
    let consumer = client
        .consumer("example-retries")
        .subscribe(TOPIC, "*")
        .start_from(StartFrom::First)
        .retries(3) // After those, it goes to the topic `%DLQ%example-retries`.
        .retry_delay_level(1) // Each after 1 s, rather than 10 s, 30 s, 1 min and so on.
        .start(move |delivery| {
            let succeeded = succeeded.clone();
            async move {
                println!("delivery {} of {:?}", delivery.delivery_count(), delivery.body());
                if delivery.delivery_count() == 1 {
                    return Err("the bank is down".into());
                }
                succeeded.notify_one();
                Ok(())
            }
        })
        .await?;
    done.notified().await;
    Ok(consumer.close().await?)
}
