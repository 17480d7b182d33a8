//! A message as one line of output. Nothing in a message can steer a terminal or break its line.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use kerolox_client::Delivery;
use serde_json::json;

/// The last moment that RFC 3339 can write: the end of the year 9999.
const MILLIS_MAX: u64 = 253_402_300_799_999;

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
    let mut object = json!({
        "topic": delivery.topic(),
        "broker": delivery.queue().broker(),
        "queue": delivery.queue().id(),
        "offset": delivery.offset(),
        "id": delivery.id(),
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
    escaped_json(&object.to_string())
}

/// A producer can claim any time at all.
fn time(time: SystemTime) -> String {
    let last = SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(MILLIS_MAX);
    humantime::format_rfc3339_millis(time.min(last)).to_string()
}

/// Control characters, Unicode's line breaks, and the marks that reorder text.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{061C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn escaped(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match is_unsafe(character) {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// JSON itself escapes only the characters below the space.
fn escaped_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        match is_unsafe(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HOSTILE: &str = "值\n\x1B[2J\u{9B}\u{202E}\x7F";

    #[test]
    fn text_stays_and_the_rest_is_escaped() {
        let bytes = [HOSTILE.as_bytes(), b"\xFF\"ok\""].concat();
        assert_eq!(escaped(&bytes), r#"值\n\u{1b}[2J\u{9b}\u{202e}\u{7f}\xff"ok""#);
    }

    #[test]
    fn escaped_json_reads_back_the_same() {
        let line = escaped_json(&json!(HOSTILE).to_string());
        assert!(!line.contains(is_unsafe), "{line:?}");
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), HOSTILE);
    }

    #[test]
    fn a_time_beyond_the_calendar_is_its_last_moment() {
        let far = SystemTime::UNIX_EPOCH + Duration::from_millis(u64::MAX);
        assert_eq!(time(far), "9999-12-31T23:59:59.999Z");
    }
}
