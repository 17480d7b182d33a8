//! Creates a topic and a group, looks at offsets and progress, and deletes both.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example admin`

use kerolox_client::{BoxError, Client, Message, StartFrom};

const NAME: &str = "example-admin";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    let admin = client.admin();
    admin.create_topic(NAME, 2).await?;
    admin.create_group(NAME).await?;

    client.producer(NAME).send_batch(["a", "b", "c"].map(|body| Message::new(NAME, body))).await?;
    let consumer = client.consumer(NAME).subscribe(NAME, "*").start_from(StartFrom::First);
    let mut stream = consumer.stream().await?;
    stream.recv().await.transpose()?;
    stream.close().await?;

    for queue in admin.queues(NAME).await? {
        let (min, max) = (admin.min_offset(&queue).await?, admin.max_offset(&queue).await?);
        println!("{queue} holds {min}..{max} since {:?}", admin.earliest_store_time(&queue).await?);
    }
    for progress in admin.progress(NAME).await? {
        println!("the group is {} behind in {}", progress.lag(), progress.queue());
    }

    admin.delete_group(NAME).await?;
    Ok(admin.delete_topic(NAME).await?)
}
