//! The bound on the memory that one connection's calls hold.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use kerolox_grpc::schema::Code;

use super::refusal::{Fault, refuse};

const SPENT: &str = "this connection's unfinished calls take too much memory; make fewer at once";

#[derive(Clone)]
pub(super) struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub fn charge(&self) -> Arc<Charge> {
        Arc::new(Charge { budget: self.clone(), bytes: 0.into() })
    }
}

/// What one call holds. It is given back when the call ends.
pub(super) struct Charge {
    budget: Budget,
    bytes: AtomicUsize,
}

impl Charge {
    /// For what is in memory already.
    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.budget.used.fetch_add(bytes, Relaxed);
    }

    /// For what is about to be.
    pub fn reserve(&self, bytes: usize) -> Result<(), Fault> {
        if self.budget.used.load(Relaxed).saturating_add(bytes) > self.budget.limit {
            return refuse(Code::TooManyRequests, SPENT);
        }
        self.add(bytes);
        Ok(())
    }

    pub fn clear(&self) {
        self.budget.used.fetch_sub(self.bytes.swap(0, Relaxed), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}

/// A request's body, charged as it arrives.
pub(super) struct Charged(pub Incoming, pub Arc<Charge>);

impl Body for Charged {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, tonic::Status>>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(context));
        Poll::Ready(frame.map(|frame| {
            let frame = frame.map_err(|cause| tonic::Status::cancelled(cause.to_string()))?;
            let reserved = self.1.reserve(frame.data_ref().map_or(0, Bytes::len));
            reserved.map(|()| frame).map_err(|_| tonic::Status::resource_exhausted(SPENT))
        }))
    }
}
