//! A message as one line of output. Nothing in a message can steer a terminal or break its line.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use kerolox_client::Delivery;
use serde_json::json;

use crate::admin::time;
use crate::commands::output::{escaped, json_line};

pub fn readable(delivery: &Delivery) -> String {
    let (at, queue, offset) = (time(delivery.stored_at()), delivery.queue(), delivery.offset());
    let mut line = format!("{at} {queue}@{offset}");
    let labels = delivery.tag().map(|tag| ("tag", tag)).into_iter();
    for (name, value) in labels.chain(delivery.keys().map(|key| ("key", key))) {
        let _ = write!(line, " {name}={}", escaped(value.as_bytes()));
    }
    format!("{line}  {}", escaped(delivery.body()))
}

pub fn json(delivery: &Delivery) -> String {
    json_line(&object(delivery))
}

pub fn object(delivery: &Delivery) -> serde_json::Value {
    let mut object = json!({
        "topic": delivery.topic(),
        "broker": delivery.queue().broker(),
        "queue": delivery.queue().id(),
        "offset": delivery.offset(),
        "id": delivery.id(),
        "offset_id": delivery.offset_id(),
        "tag": delivery.tag(),
        "keys": Vec::from_iter(delivery.keys()),
        "flag": delivery.flag(),
        "properties": BTreeMap::from_iter(delivery.properties()),
        "born_at": time(delivery.born_at()),
        "stored_at": time(delivery.stored_at()),
        "delivery_count": delivery.delivery_count(),
    });
    match str::from_utf8(delivery.body()) {
        Ok(text) => object["body"] = text.into(),
        Err(_) => object["body_base64"] = BASE64_STANDARD.encode(delivery.body()).into(),
    }
    object
}

fn time(at: SystemTime) -> String {
    time::utc(at.into())
}
