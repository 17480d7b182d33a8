//! Reads one queue as a stream, goes back in it, and commits by hand.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example stream`

use futures_util::StreamExt;
use kerolox_client::{BoxError, Client, Message, StartFrom};

const TOPIC: &str = "example-stream";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    client.admin().create_topic(TOPIC, 1).await?;
    let lines = ["one", "two", "three"].map(|line| Message::new(TOPIC, line));
    let first = client.producer("example-stream").send_batch(lines).await?.remove(0);

    // With `subscribe` in place of `assign`, it would share the topic with its group.
    let consumer = client.consumer("example-stream").assign([first.queue().clone()]);
    let mut stream = consumer.auto_commit(false).stream().await?;
    for round in ["reading", "again"] {
        stream.seek(first.queue(), StartFrom::Offset(first.offset())).await?;
        let mut three = stream.by_ref().take(3);
        while let Some(delivery) = three.next().await {
            println!("{round}: {:?}", delivery?.body());
        }
    }
    stream.commit().await?; // Returns once the broker has the offset.
    Ok(stream.close().await?)
}
