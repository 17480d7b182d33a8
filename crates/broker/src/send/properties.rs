//! What the broker reads in the properties of a new message, and what it adds to them.

use std::sync::Arc;

use kerolox_message::{PROPERTIES_BYTES_MAX, Properties, property, unique_id};

use crate::Error;

/// What a message asks for, beyond being queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Wishes {
    /// From 1 on.
    pub delay_level: Option<u32>,
}

/// The encoded properties that the broker puts on every message. Consumers' traces need them.
#[derive(Clone)]
pub(super) struct Stamp(Arc<str>);

/// A message that was received and is sent on may still carry these from before.
fn is_stale(key: &str) -> bool {
    matches!(key, property::CLUSTER | property::REGION | property::TRACE_ON | property::POP_HANDLE)
}

impl Stamp {
    pub fn new(cluster: &str) -> Self {
        let mut encoded = String::new();
        property::push(&mut encoded, property::REGION, "DefaultRegion");
        property::push(&mut encoded, property::TRACE_ON, "true");
        property::push(&mut encoded, property::CLUSTER, cluster);
        Self(encoded.into())
    }

    /// Appends the properties to store for a message to `out`, in one pass over those it came with.
    pub fn complete(&self, given: Properties<'_>, out: &mut String) -> Result<Wishes, Error> {
        let start = out.len();
        let mut wishes = Wishes::default();
        let mut has_id = false;
        for (key, value) in given.iter().filter(|(key, _)| !is_stale(key)) {
            property::push(out, key, value);
            match key {
                property::UNIQUE_ID => has_id = true,
                property::DELAY_LEVEL => {
                    let level: i32 = number(key, value)?;
                    wishes.delay_level = (level > 0).then_some(level as u32);
                }
                property::TIMER_DELAY_SECONDS
                | property::TIMER_DELAY_MILLIS
                | property::TIMER_DELIVER_AT
                | property::TRANSACTION_PREPARED => {
                    return Err(Error::NotSupported(format!("property {key} is not supported")));
                }
                _ => {}
            }
        }
        if !has_id {
            property::push(out, property::UNIQUE_ID, &unique_id());
        }
        out.push_str(&self.0);
        check_size(&out[start..])?;
        Ok(wishes)
    }
}

fn number<T: std::str::FromStr>(key: &str, value: &str) -> Result<T, Error> {
    let refusal = || format!("property {key} cannot be {value:?}; give a whole number");
    value.trim().parse().map_err(|_| Error::IllegalMessage(refusal()))
}

pub(crate) fn check_size(properties: &str) -> Result<(), Error> {
    if properties.len() > PROPERTIES_BYTES_MAX {
        return Err(Error::IllegalMessage(format!(
            "the properties have {} bytes with those that the broker adds; the limit is {PROPERTIES_BYTES_MAX}",
            properties.len()
        )));
    }
    Ok(())
}
