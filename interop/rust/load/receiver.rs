//! The twin of `Receiver.java`, and a consumer whose handler never ends.

use std::future::{pending, ready};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kerolox_client::{Client, ConsumerBuilder, Delivery, StartFrom};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::Round;

const PASS_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Receiver {
    client: Client,
    topic: String,
    body_bytes: usize,
    queues: usize,
    backlog: usize,
}

/// One reading of the whole backlog.
#[derive(Default)]
struct Pass {
    is_seen: Vec<AtomicBool>,
    count: AtomicUsize,
    is_wrong: AtomicBool,
    began: OnceLock<Instant>,
    ended: Notify,
}

impl Receiver {
    pub async fn connect(topic: &str, [body_bytes, queues, backlog]: [usize; 3]) -> Result<Self> {
        let client = Client::from_env().await?;
        Ok(Self { client, topic: topic.into(), body_bytes, queues, backlog })
    }

    pub async fn round(&self, duration: Duration) -> Result<Round> {
        let mut round = Round::default();
        while round.elapsed < duration {
            round.elapsed += self.pass().await?;
            round.messages += self.backlog as u64;
        }
        Ok(round)
    }

    /// The messages of this round are those that were pulled.
    pub async fn stall(&self, duration: Duration) -> Result<Round> {
        let before = self.client.stats();
        if !duration.is_zero() {
            let consumer = self.new_group().close_timeout(Duration::ZERO);
            let consumer = consumer.start(|_| pending()).await?;
            sleep(duration).await;
            consumer.close().await?;
        }
        let messages = self.client.stats().since(&before).pulled().messages();
        Ok(Round { messages, elapsed: duration, ..Round::default() })
    }

    fn new_group(&self) -> ConsumerBuilder {
        let consumer = self.client.consumer(format!("bench_rust_{}", fastrand::u32(..)));
        consumer.subscribe(&self.topic, "*").start_from(StartFrom::First)
    }

    /// Returns the time from the first message to the last.
    async fn pass(&self) -> Result<Duration> {
        let Self { body_bytes, queues, backlog, .. } = *self;
        let is_seen = (0..2 * backlog).map(|_| AtomicBool::new(false)).collect();
        let pass = Arc::new(Pass { is_seen, ..Pass::default() });
        let shared = pass.clone();
        let handler = move |delivery: Delivery| {
            let place = delivery.offset() as usize * queues + delivery.queue().id() as usize;
            if shared.is_seen[place].swap(true, Relaxed) || delivery.body().len() != body_bytes {
                shared.is_wrong.store(true, Relaxed);
            }
            match shared.count.fetch_add(1, Relaxed) + 1 {
                1 => drop(shared.began.set(Instant::now())),
                count if count == backlog => shared.ended.notify_one(),
                _ => {}
            }
            ready(Ok(()))
        };
        let consumer = self.new_group().start(handler).await?;
        timeout(PASS_TIMEOUT, pass.ended.notified()).await.context("messages are missing")?;
        let elapsed = pass.began.wait().elapsed();
        consumer.close().await?;
        ensure!(!pass.is_wrong.load(Relaxed), "a message came twice, or with the wrong size");
        Ok(elapsed)
    }
}
