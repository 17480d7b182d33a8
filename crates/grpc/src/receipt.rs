//! The text of a receipt handle, which clients give back unread.

use std::fmt;

use kerolox_message::{QueueOffset, Timestamp};

/// A lease as a client holds it. All of it is in the log, so it outlasts a restart or a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiptHandle {
    pub queue: u32,
    pub offset: QueueOffset,
    pub token: Timestamp,
    /// `None` if the lease is renewed.
    pub expires_at: Option<Timestamp>,
}

impl ReceiptHandle {
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(' ').map(|word| word.parse::<u64>().ok());
        let mut next = || numbers.next()?;
        let handle = Self {
            queue: next()?.try_into().ok()?,
            offset: QueueOffset(next()?),
            token: Timestamp(next()?),
            expires_at: Some(Timestamp(next()?)).filter(|time| time.0 > 0),
        };
        numbers.next().is_none().then_some(handle)
    }
}

impl fmt::Display for ReceiptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, offset, token, expires_at } = self;
        write!(f, "{queue} {offset} {token} {}", expires_at.unwrap_or_default())
    }
}
