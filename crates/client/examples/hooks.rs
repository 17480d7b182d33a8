//! Hooks around requests, sends and handlers, and the client's counters.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example hooks`

use kerolox_client::{BoxError, Client, Message, StartFrom};
use tokio::sync::mpsc;

const TOPIC: &str = "example-hooks";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::builder()
        .before_request(|request| {
            request.set_field("tenant", "shop");
            Ok(())
        })
        .after_request(|answer| {
            println!("request {}: code {}", answer.request_code(), answer.code())
        })
        .connect()
        .await?;

    let producer = client
        .producer("example-hooks")
        .before_send(|message| Ok(message.property("trace", "4bf92f35")))
        .after_send(|message, outcome| println!("{:?}: {outcome:?}", message.get_id()));
    producer.send(Message::new(TOPIC, "hello")).await?;

    let (handled, mut outcomes) = mpsc::unbounded_channel();
    let consumer = client
        .consumer("example-hooks")
        .subscribe(TOPIC, "*")
        .start_from(StartFrom::First)
        .before_consume(|batch| println!("trace {:?}", batch[0].property("trace")))
        .after_consume(move |_, outcome| _ = handled.send(outcome.is_ok()))
        .on_error(|error| eprintln!("in the background: {error}"))
        .start(|_| async { Ok(()) })
        .await?;
    println!("handled: {:?}", outcomes.recv().await);
    consumer.close().await?;

    println!("{:#?}", client.stats());
    Ok(client.close().await?)
}
