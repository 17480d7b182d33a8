//! Sends messages that are delivered only if an order is saved.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example transactions`

use std::collections::HashSet;
use std::sync::Arc;

use kerolox_client::{BoxError, Client, Decision, Error, Message};
use tokio::sync::Mutex;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    client.admin().create_topic("transactions", 1).await?;
    // Stands for a database, which keeps each message's id with its order.
    let saved = Arc::new(Mutex::new(HashSet::new()));

    // A broker that has not heard a decision asks the checker.
    let database = saved.clone();
    let checkout = client.producer("checkout").transactional(["transactions"], move |half| {
        let database = database.clone();
        async move {
            let is_saved = database.lock().await.contains(&half.id());
            Ok(if is_saved { Decision::Commit } else { Decision::Rollback })
        }
    });
    let checkout = checkout.await?;

    for (order, is_in_stock) in [("order 42", true), ("order 43", false)] {
        let outcome = checkout.send(Message::new("transactions", order), async |half| {
            if !is_in_stock {
                return Ok(Decision::Rollback);
            }
            saved.lock().await.insert(half.id().to_owned());
            Ok(Decision::Commit)
        });
        match outcome.await {
            Ok(receipt) => println!("{order} is delivered as {}", receipt.id()),
            Err(Error::RolledBack { .. }) => println!("{order} is never delivered"),
            Err(Error::Undecided { cause, .. }) => println!("{order} awaits the checker: {cause}"),
            Err(other) => return Err(other.into()), // The local transaction did not run.
        }
    }
    Ok(client.close().await?)
}
