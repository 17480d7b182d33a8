//! Consuming. Push consumers and streams are two ways to empty the same engine.
//!
//! ```text
//! rebalance ─> a task for each held queue ─> backlog ─┬─> workers ─> handler   (push)
//!              (tenure, pull, offsets)                └─> the caller           (stream)
//! ```
//!
//! `allocation`, `backlog`, `filter`, `lane`, `progress` and `retry` decide; the rest is I/O.

mod allocation;
mod backlog;
mod builder;
mod engine;
mod filter;
mod interest;
mod lane;
mod offset_file;
mod offsets;
mod progress;
mod pull;
mod push;
mod rebalance;
mod reports;
mod retry;
mod sql;
mod stream;
mod tenure;
mod worker;

pub use allocation::Allocation;
pub use builder::{ConsumerBuilder, Settings, StartFrom};
pub use engine::Engine;
pub use filter::Filter;
pub use push::PushConsumer;
pub use stream::PullConsumer;
