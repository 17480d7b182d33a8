//! One scenario's topic, group and clients, and waiting with a deadline.

use std::fmt::Debug;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kerolox_client::{
    Admin, Client, ClientBuilder, ConsumerBuilder, Delivery, Message, Producer, PullConsumer,
    Queue, Receipt, StartFrom,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

/// The defaults of 3 s are too short for a cold Java broker on a busy machine.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Longer than the 30 s after which a Java broker repairs a registration that was lost.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Fixture {
    pub topic: String,
    pub group: String,
    shared: Arc<OnceCell<Client>>,
    clients: Arc<Mutex<Vec<Client>>>,
}

impl Fixture {
    pub fn new(scenario: &str) -> Self {
        let topic = scenario.replace('.', "_");
        let (shared, clients) = Default::default();
        Self { group: format!("{topic}_group"), topic, shared, clients }
    }

    /// Connects a client of its own, which is closed when the scenario ends.
    pub async fn connect(&self, builder: ClientBuilder) -> Result<Client> {
        let client = builder.request_timeout(CALL_TIMEOUT).connect().await?;
        self.clients.lock().push(client.clone());
        Ok(client)
    }

    pub async fn client(&self) -> Result<&Client> {
        self.shared.get_or_try_init(|| self.connect(Client::builder())).await
    }

    pub async fn admin(&self) -> Result<Admin> {
        Ok(self.client().await?.admin())
    }

    pub async fn producer(&self) -> Result<Producer> {
        Ok(self.client().await?.producer("producers").timeout(CALL_TIMEOUT))
    }

    /// A member of the group on a client of its own, not yet subscribed.
    pub async fn member(&self) -> Result<ConsumerBuilder> {
        let consumer = self.connect(Client::builder()).await?.consumer(&self.group);
        Ok(consumer.start_from(StartFrom::First).commit_interval(Duration::from_millis(100)))
    }

    /// The same, subscribed to the topic.
    pub async fn consumer(&self) -> Result<ConsumerBuilder> {
        Ok(self.member().await?.subscribe(&self.topic, "*"))
    }

    pub fn queue(&self, id: u32) -> Queue {
        Queue::new(&self.topic, "broker-a", id)
    }

    /// The ids of those of `queues` that are the topic's.
    pub fn ids(&self, queues: Vec<Queue>) -> Vec<u32> {
        queues.iter().filter(|queue| queue.topic() == self.topic).map(Queue::id).collect()
    }

    /// A path in the scenario program's own directory.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        Ok(PathBuf::from(std::env::var("HOME")?).join(&self.topic).join(name))
    }

    pub fn message(&self, body: impl ToString) -> Message {
        Message::new(&self.topic, body.to_string())
    }

    pub async fn create_topic(&self, queues: u32) -> Result<()> {
        Ok(self.admin().await?.create_topic(&self.topic, queues).await?)
    }

    /// Sends each number as a body, one by one, to the topic's queues in turn.
    pub async fn send(&self, numbers: Range<u64>) -> Result<Vec<Receipt>> {
        let (producer, mut receipts) = (self.producer().await?, Vec::new());
        for number in numbers {
            receipts.push(producer.send(self.message(number)).await?);
        }
        Ok(receipts)
    }

    /// Reads the first `count` messages of a queue, outside the group.
    pub async fn read(&self, queue: Queue, count: usize) -> Result<Vec<Delivery>> {
        let reader = self.client().await?.consumer("readers").auto_commit(false);
        let mut stream = reader.start_from(StartFrom::First).assign([queue]).stream().await?;
        take(&mut stream, count).await
    }

    /// The sum of the offsets that the broker has for the group in the topic.
    pub async fn committed(&self) -> Result<u64> {
        let progress = self.admin().await?.progress(&self.group).await?;
        let of_topic = progress.iter().filter(|of| of.queue().topic() == self.topic);
        Ok(of_topic.map(|of| of.committed_offset()).sum())
    }

    pub async fn await_committed(&self, total: u64) -> Result<()> {
        await_equal("the sum of committed offsets", total, || self.committed()).await
    }

    /// The Java broker answers a send before its queue shows the message.
    pub async fn await_stored(&self, queue_id: u32, count: u64) -> Result<()> {
        let (admin, queue) = (self.admin().await?, self.queue(queue_id));
        await_equal("the maximum offset", count, || async { Ok(admin.max_offset(&queue).await?) })
            .await
    }

    pub async fn close(&self) {
        let clients = std::mem::take(&mut *self.clients.lock());
        for client in clients {
            let _ = client.close().await;
        }
    }
}

/// Waits until `actual` gives what is expected. Its errors count only once time is up.
pub async fn await_equal<T: PartialEq + Debug, F: Future<Output = Result<T>>>(
    what: &str,
    expected: T,
    actual: impl Fn() -> F,
) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match actual().await {
            Ok(actual) if actual == expected => return Ok(()),
            last if Instant::now() > deadline => bail!("{what} is {last:?}, not {expected:?}"),
            _ => sleep(Duration::from_millis(50)).await,
        }
    }
}

/// The same, for a value that needs no waiting to read.
pub async fn await_value<T: PartialEq + Debug>(
    what: &str,
    expected: T,
    actual: impl Fn() -> T,
) -> Result<()> {
    await_equal(what, expected, || std::future::ready(Ok(actual()))).await
}

pub async fn take(stream: &mut PullConsumer, count: usize) -> Result<Vec<Delivery>> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let next = timeout(PATIENCE, stream.recv()).await;
        let next = next.with_context(|| format!("{} of {count} messages came", taken.len()))?;
        taken.push(next.context("the stream ended")??);
    }
    Ok(taken)
}

/// The number that [`Fixture::send`] made a body of.
pub fn number(delivery: &Delivery) -> u64 {
    String::from_utf8_lossy(delivery.body()).parse().expect("the body is a number")
}

pub fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(number).collect()
}

pub fn sorted<T: Ord>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut values = Vec::from_iter(values);
    values.sort();
    values
}
