//! What a push consumer was handed, in the order of arrival.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use kerolox_client::{BoxError, Delivery};
use parking_lot::Mutex;

use crate::fixture::{await_value, numbers, sorted};

type Outcome = Result<(), BoxError>;

#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Vec<(SystemTime, Delivery)>>>);

impl Inbox {
    pub fn add(&self, delivery: &Delivery) {
        self.0.lock().push((SystemTime::now(), delivery.clone()));
    }

    /// A handler that accepts everything into this inbox.
    pub fn handler(&self) -> impl Fn(Delivery) -> Ready<Outcome> + use<> {
        self.failing(|_| false)
    }

    /// A handler that notes everything, and fails what `fails` picks.
    pub fn failing<F: Fn(&Delivery) -> bool>(
        &self,
        fails: F,
    ) -> impl Fn(Delivery) -> Ready<Outcome> + use<F> {
        let inbox = self.clone();
        move |delivery| {
            inbox.add(&delivery);
            ready(if fails(&delivery) { Err("it is meant to fail".into()) } else { Ok(()) })
        }
    }

    pub fn arrivals(&self) -> Vec<(SystemTime, Delivery)> {
        self.0.lock().clone()
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        self.arrivals().into_iter().map(|(_, delivery)| delivery).collect()
    }

    pub fn numbers(&self) -> Vec<u64> {
        numbers(&self.deliveries())
    }

    /// Waits until just these have come, in any order.
    pub async fn await_exactly(&self, expected: impl IntoIterator<Item = u64>) -> Result<()> {
        await_value("what was received", sorted(expected), || sorted(self.numbers())).await
    }
}
