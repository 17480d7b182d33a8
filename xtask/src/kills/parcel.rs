//! The messages of the soak, and their queues. All that a message holds follows from its number.

use anyhow::{Result, ensure};
use kerolox_message::{Record, property};

pub const GROUP: &str = "kills";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue(pub &'static str, pub u32);

impl Queue {
    /// Plain messages, batches, timers and transactions, side by side.
    pub const MIXED: [Self; 4] =
        [Self("mixed", 0), Self("mixed", 1), Self("mixed", 2), Self("mixed", 3)];
    /// Received with POP.
    pub const LEASED: Self = Self("leased", 0);
    pub const RETRIES: Self = Self("%RETRY%kills", 0);
    pub const DEAD_LETTERS: Self = Self("%DLQ%kills", 0);

    pub fn all() -> impl Iterator<Item = Self> {
        Self::MIXED.into_iter().chain([Self::LEASED, Self::RETRIES, Self::DEAD_LETTERS])
    }
}

/// Most have up to 2 KiB, and one in 256 up to 64 KiB.
pub fn body(number: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number);
    let size_max = if rng.u8(..) == 0 { 64 << 10 } else { 2 << 10 };
    let mut body = vec![0; rng.usize(1..=size_max)];
    rng.fill(&mut body);
    body
}

pub fn properties(number: u64) -> String {
    let mut encoded = String::new();
    property::push(&mut encoded, property::UNIQUE_ID, &number.to_string());
    property::push(&mut encoded, property::KEYS, &format!("key-{number}"));
    encoded
}

/// The number of a record that is as it was sent.
pub fn number_of(record: &Record<'_>, Queue(topic, queue): Queue) -> Result<u64> {
    let number = record.properties.get(property::UNIQUE_ID).and_then(|id| id.parse().ok());
    let number = number.unwrap_or_default();
    let is_intact = (record.topic, record.queue) == (topic, queue)
        && record.body == body(number)
        && record.properties.0.starts_with(&properties(number));
    ensure!(is_intact, "offset {} of {topic} {queue} is damaged", record.offset);
    Ok(number)
}
