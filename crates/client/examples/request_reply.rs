//! Asks a consumer a question, and waits for its answer.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example request_reply`

use std::time::Duration;

use kerolox_client::{BoxError, Client, Message};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    client.admin().create_topic("shouting", 1).await?;

    let replier = client.producer("shouters");
    let service = client.consumer("shouters").subscribe("shouting", "*").start(move |request| {
        let replier = replier.clone();
        async move {
            // A reply that fails is not worth a retry: its asker has most likely given up.
            if let Err(error) = replier.reply(&request, request.body().to_ascii_uppercase()).await {
                eprintln!("{error}");
            }
            Ok(())
        }
    });
    let service = service.await?;

    let question = Message::new("shouting", "hello");
    let reply = client.producer("askers").request(question, Duration::from_secs(10)).await?;
    println!("the reply is {:?}", reply.body());

    service.close().await?;
    Ok(client.close().await?)
}
