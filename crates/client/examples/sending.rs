//! The ways to send, and what to do about each kind of failure.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example sending`

use futures_util::future::try_join_all;
use kerolox_client::{BoxError, Client, Compression, Error, Message};

const TOPIC: &str = "example-sending";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    let producer = client.producer("example-sending").compression(Compression::Zstd);
    let order = |number: u32| Message::new(TOPIC, format!("order {number}"));

    match producer.send(order(1).tag("paid").key("1").property("shop", "7")).await {
        Ok(receipt) => println!("stored in {} at offset {}", receipt.queue(), receipt.offset()),
        // It may be stored. Under the same id, consumers can tell a duplicate.
        Err(Error::OutcomeUnknown { id, .. }) => drop(producer.send(order(1).id(id)).await?),
        Err(Error::NotDurable { receipt, .. }) => println!("{} may be lost", receipt.id()),
        Err(not_stored) => return Err(not_stored.into()),
    }

    let receipts = try_join_all((2..100).map(|number| producer.send(order(number)))).await?;
    println!("stored {} side by side", receipts.len());

    let receipts = producer.send_batch((100..110).map(order)).await?;
    println!("stored {} in one request, all in {}", receipts.len(), receipts[0].queue());

    producer.send(order(110).delay_level(2)).await?; // Consumers get it in 5 s.
    producer.send(Message::new(TOPIC, "large ".repeat(10_000))).await?; // Compressed.
    producer.send_one_way(order(111)).await?; // Queued, and never answered.

    Ok(client.close().await?) // Writes out what is queued.
}
