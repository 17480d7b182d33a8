//! A send as the stock Java client 5.5 writes it, byte for byte, built once and then patched.
//!
//! The header is spelled out because our encoder orders and picks its keys differently. Every
//! value that changes has a fixed width, so one template serves all sends to a queue.

use std::ops::Range;

use kerolox_message::Timestamp;

use super::bodies::Sequence;
use super::{TAG, TOPIC};

/// Keeps every opaque at ten digits. The disk budget keeps it within an `i32`.
const FIRST_OPAQUE: u64 = 1_000_000_000;

/// The address, process and class loader of a unique id. A time and a counter follow.
const UNIQUE_ID_PREFIX: &str = "7F0000013C3530946E09";

pub fn opaque(sequence: Sequence) -> u64 {
    FIRST_OPAQUE + u64::from(sequence)
}

/// All of a send to one queue but the body.
pub struct Template {
    head: Vec<u8>,
    born_at: Range<usize>,
    unique_id: Range<usize>,
    opaque: Range<usize>,
}

impl Template {
    pub fn new(queue: u32, body_bytes: usize) -> Self {
        // Each placeholder is as wide as its value.
        let (born_at, unique_id, opaque) = ("<born millis>", "<time,count>", "<--opaque>");
        let properties = format!(
            r"UNIQ_KEY\u0001{UNIQUE_ID_PREFIX}{unique_id}\u0002WAIT\u0001true\u0002TAGS\u0001{TAG}\u0002"
        );
        let header = [
            &format!(r#"{{"code":310,"extFields":{{"a":"bench_producer","b":"{TOPIC}","#),
            &format!(r#""c":"TBW102","d":"4","e":"{queue}","f":"0","g":"{born_at}","h":"0","#),
            &format!(r#""i":"{properties}","j":"0","k":"false","m":"false","n":"broker-a"}},"#),
            &format!(r#""flag":0,"language":"JAVA","opaque":{opaque},"#),
            r#""serializeTypeCurrentRPC":"JSON","version":513}"#,
        ]
        .concat();
        let place = |placeholder: &str| {
            let start = 8 + header.find(placeholder).expect("the header has each placeholder");
            start..start + placeholder.len()
        };
        let lengths = [4 + header.len() + body_bytes, header.len()];
        let prefix = lengths.map(|length| (length as u32).to_be_bytes());
        Self {
            head: [prefix.as_flattened(), header.as_bytes()].concat(),
            born_at: place(born_at),
            unique_id: place(unique_id),
            opaque: place(opaque),
        }
    }

    pub fn push(&self, sequence: Sequence, now: Timestamp, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.head);
        let head = &mut out[start..];
        put_digits::<10>(&mut head[self.born_at.clone()], now.0);
        put_digits::<16>(&mut head[self.unique_id.clone()], sequence.into());
        put_digits::<10>(&mut head[self.opaque.clone()], opaque(sequence));
    }
}

fn put_digits<const BASE: u64>(field: &mut [u8], mut number: u64) {
    for digit in field.iter_mut().rev() {
        *digit = b"0123456789ABCDEF"[(number % BASE) as usize];
        number /= BASE;
    }
}

#[cfg(test)]
mod tests {
    use kerolox_message::property;
    use kerolox_remoting::Frame;
    use kerolox_remoting::protocol::send::Send;

    use super::*;

    #[test]
    fn a_patched_template_decodes_as_a_send() {
        let (now, mut bytes) = (Timestamp::now(), Vec::new());
        Template::new(12, 4).push(0xAB, now, &mut bytes);
        bytes.extend_from_slice(b"body");

        let frame = Frame::decode(&mut bytes[..].into()).unwrap().unwrap();
        let send = Send::read(&frame).unwrap();
        assert_eq!((frame.opaque as u64, &frame.body[..]), (opaque(0xAB), &b"body"[..]));
        assert_eq!((send.topic, send.queue, send.born_at), (TOPIC, 12, now));
        let unique_id = send.properties.get(property::UNIQUE_ID);
        assert_eq!(unique_id, Some("7F0000013C3530946E090000000000AB"));
        assert_eq!(send.properties.get(property::TAGS), Some(TAG));
    }
}
