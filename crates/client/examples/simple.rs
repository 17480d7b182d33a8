//! Leases jobs with a simple consumer: receive, extend and acknowledge.
//!
//! `NAMESRV_ADDR=127.0.0.1:9876 cargo run -p kerolox-client --example simple`

use std::time::Duration;

use kerolox_client::{BoxError, Client, Message, StartFrom};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = Client::from_env().await?;
    client.admin().create_topic("simple", 2).await?;
    let jobs = ["quick", "slow", "quick"].map(|job| Message::new("simple", job));
    client.producer("simple").send_batch(jobs).await?;

    let workers = client.consumer("simple").subscribe("simple", "*");
    let workers = workers.start_from(StartFrom::First).simple().await?;
    let (invisible, wait) = (Duration::from_secs(10), Duration::from_secs(2));
    loop {
        let leases = workers.receive(16, invisible, wait).await?;
        if leases.is_empty() {
            return Ok(client.close().await?);
        }
        for mut lease in leases {
            if lease.delivery().body() == "slow" {
                workers.extend(&mut lease, Duration::from_secs(60)).await?;
            }
            println!("doing {:?}", lease.delivery().body());
            workers.ack(&lease).await?; // Without this, it comes again when its lease ends.
        }
    }
}
