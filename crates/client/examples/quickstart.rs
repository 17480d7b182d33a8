//! Sends a message to the topic `quickstart`, and consumes it back.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example quickstart`

use kerolox_client::{BoxError, Client, Message, StartFrom};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;

    // Returns once a broker has stored the message. The first send creates the topic.
    let receipt = client.producer("quickstart").send(Message::new("quickstart", "hello")).await?;
    println!("sent {} to {} at offset {}", receipt.id(), receipt.queue(), receipt.offset());

    let (received, mut ids) = mpsc::unbounded_channel();
    let consumer = client.consumer("quickstart").subscribe("quickstart", "*");
    let consumer = consumer
        .start_from(StartFrom::First)
        .start(move |delivery| {
            let received = received.clone();
            async move {
                println!("received {:?}", delivery.body());
                received.send(delivery.id())?;
                Ok(()) // Acknowledges. An `Err` has the message delivered again later.
            }
        })
        .await?;
    while ids.recv().await.is_some_and(|id| id != receipt.id()) {}

    consumer.close().await?; // Lets running handlers finish, then saves progress.
    Ok(client.close().await?)
}
