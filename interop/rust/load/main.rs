//! The benchmark's loads on the Rust client, with its default settings and Tokio's. They take the
//! arguments, and speak the lines, of their twins in `interop/bench`.

mod receiver;
mod sender;

use std::time::Duration;
use std::{env, io};

use anyhow::{Result, bail};

use receiver::Receiver;
use sender::Sender;

#[derive(Default)]
struct Round {
    messages: u64,
    refused: u64,
    elapsed: Duration,
    p50: Duration,
    p99: Duration,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["Sender", topic, tag, body_bytes, connections, in_flight] => {
            let shape = [body_bytes.parse()?, connections.parse()?, in_flight.parse()?];
            let sender = Sender::connect(topic, tag, shape).await?;
            serve(async |duration, messages| sender.round(duration, messages).await).await
        }
        [mode @ ("Receiver" | "Staller"), topic, body_bytes, queues, backlog] => {
            let shape = [body_bytes.parse()?, queues.parse()?, backlog.parse()?];
            let receiver = Receiver::connect(topic, shape).await?;
            match mode {
                "Receiver" => serve(async |duration, _| receiver.round(duration).await).await,
                _ => serve(async |duration, _| receiver.stall(duration).await).await,
            }
        }
        _ => bail!("`cargo xtask bench` runs this program"),
    }
}

async fn serve(run: impl AsyncFn(Duration, u64) -> Result<Round>) -> Result<()> {
    // Only this thread waits for input. The load runs on the runtime's others.
    for line in io::stdin().lines() {
        let line = line?;
        let (millis, messages) = line.split_once(' ').unwrap_or_default();
        let round = run(Duration::from_millis(millis.parse()?), messages.parse()?).await?;
        let [elapsed, p50, p99] = [round.elapsed, round.p50, round.p99].map(|time| time.as_nanos());
        println!("round {} {} {elapsed} {p50} {p99}", round.messages, round.refused);
    }
    Ok(())
}
