//! Two members of one group both get every message, in batches, and keep their offsets in files.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example broadcast`

use kerolox_client::{BoxError, Client, Message};
use tokio::sync::mpsc;

const TOPIC: &str = "example-broadcast";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    client.admin().create_topic(TOPIC, 1).await?;
    // A real member keeps its file from one run to the next.
    let directory = tempfile::tempdir()?;

    let (handled, mut counts) = mpsc::unbounded_channel();
    let mut members = Vec::new();
    for name in ["east", "west"] {
        // A client can be in a group only once, so each member has its own.
        let member = Client::from_env().await?.consumer("example-broadcast").subscribe(TOPIC, "*");
        let handled = handled.clone();
        let member = member.broadcast(directory.path().join(name)).start_batch(16, move |batch| {
            let handled = handled.clone();
            async move {
                println!("{name} got {} at once", batch.len());
                Ok(handled.send(batch.len())?)
            }
        });
        members.push(member.await?);
    }

    let prices = ["tea 3", "cake 4", "soup 5"].map(|price| Message::new(TOPIC, price));
    client.producer("example-broadcast").send_batch(prices).await?;
    let mut total = 0;
    while total < 6 {
        total += counts.recv().await.unwrap_or_default();
    }
    for member in members {
        member.close().await?;
    }
    Ok(())
}
