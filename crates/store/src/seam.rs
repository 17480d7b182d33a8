//! The two seams of a broker: a [`Log`] that takes commands, and the [`StateMachine`] it feeds.

use std::sync::Arc;
use std::time::Duration;

use kerolox_message::Position;
use tokio::sync::oneshot;

use crate::{Changes, Commands, Header, StoreError};

/// Puts commands in one durable order, and has them applied. `O` is a command's outcome.
pub trait Log<O>: Send + Sync + 'static {
    /// Queues commands, which are committed together or not at all. Proposals keep the order of
    /// these calls, [lanes](Commands::push_in) aside. Never waits: a caller that can produce more
    /// heeds [`Pending::is_congested`].
    fn propose(&self, commands: Commands, priority: Priority) -> Pending<O>;

    /// Whether the state is known to hold everything that has been committed, on any node.
    fn is_current(&self) -> bool {
        true
    }
}

/// Turns the log into state. The same log must give the same state on any machine at any time.
pub trait StateMachine: Send + 'static {
    type Outcome: Send + 'static;

    /// Applies committed commands, and returns one outcome for each. An error stops the log.
    fn apply(&mut self, entry: Entry<'_>) -> Result<Vec<Self::Outcome>, StoreError>;

    /// Roughly the memory that changes take until they are saved.
    fn unsaved_bytes(&self) -> usize;

    /// Hands over everything that changed since the last call, for a checkpoint.
    fn save(&mut self, changes: &mut Changes);

    /// The state refers to nothing before this position.
    fn log_start(&self) -> Position;
}

/// Decides which proposals a full disk refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Adds data. The first to be refused.
    Message,
    /// Copies data forward so that older files can go. May use half of the reserve.
    Move,
    /// Small and needed to keep serving: offsets, locks, trimming. May use all of the reserve.
    Upkeep,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error(
        "the broker is overloaded and stored nothing of this request; send it again, or slower"
    )]
    Overloaded,
    #[error(
        "the broker's disk is full, so nothing was stored; free some space or shorten retention"
    )]
    DiskFull,
    #[error("the broker is stopping and stored nothing of this request; send it again")]
    Closed,
    #[error("this node no longer leads, and stored nothing of this request; send it again")]
    Deposed,
    #[error(
        "the broker stopped writing before this request was committed, so it may or may not be \
         stored; send it again if a duplicate is acceptable"
    )]
    Undecided,
    /// The commands may or may not be in the log after a restart.
    #[error("the broker takes no more writes until it is restarted: {0}")]
    Failed(Arc<str>),
}

/// Committed commands, each with the position of its first byte.
pub struct Entry<'a> {
    pub(crate) position: Position,
    pub(crate) payload: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn new(header: &Header, payload: &'a [u8]) -> Self {
        Self { position: header.payload_position(), payload }
    }

    /// The position just past the last command.
    pub fn end(&self) -> Position {
        self.position + self.payload.len()
    }
}

impl<'a> Iterator for Entry<'a> {
    type Item = (Position, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (length, rest) = self.payload.split_first_chunk()?;
        let (command, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        let position = self.position + length.len();
        *self = Self { position: position + command.len(), payload: rest };
        Some((position, command))
    }
}

pub type Verdict<O> = Result<Vec<O>, LogError>;

/// A proposal on its way. Dropping this does not stop it.
#[must_use = "a proposal can fail"]
pub struct Pending<O> {
    pub(crate) verdict: oneshot::Receiver<Verdict<O>>,
    /// Takes the proposal back, unless it is already being written.
    pub(crate) withdraw: Box<dyn FnOnce() + Send + Sync>,
    pub(crate) is_congested: bool,
}

impl<O> Pending<O> {
    /// Whether the log is so far behind that the caller should await this before proposing more.
    pub fn is_congested(&self) -> bool {
        self.is_congested
    }

    /// Waits until the commands are committed and applied.
    pub async fn outcomes(self) -> Verdict<O> {
        self.verdict.await.unwrap_or_else(lost)
    }

    /// Like [`Pending::outcomes`], for a thread that is not a runtime's.
    pub fn wait(self) -> Verdict<O> {
        self.verdict.blocking_recv().unwrap_or_else(lost)
    }

    /// Like [`Pending::outcomes`], but gives up if the write has not begun within `patience`.
    pub async fn outcomes_within(mut self, patience: Duration) -> Verdict<O> {
        if let Ok(verdict) = tokio::time::timeout(patience, &mut self.verdict).await {
            return verdict.unwrap_or_else(lost);
        }
        (self.withdraw)();
        self.verdict.await.unwrap_or_else(lost)
    }
}

fn lost<O>(_: oneshot::error::RecvError) -> Verdict<O> {
    Err(LogError::Undecided)
}
