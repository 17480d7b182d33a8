//! The texts by which clients name a message. Each that is read can be written, and reads back.

#![no_main]

use std::fmt::Debug;

use kerolox_fuzz::{sow, within};
use kerolox_grpc::ReceiptHandle;
use kerolox_message::{OffsetId, Position, QueueOffset, Timestamp};
use kerolox_remoting::protocol::pop::{Handle, QueueAck};
use kerolox_remoting::protocol::timer::RecallHandle;

libfuzzer_sys::fuzz_target!(init: sow("handles", seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    reads_back(text, Handle::parse, Handle::to_string);
    reads_back(text, ReceiptHandle::parse, ReceiptHandle::to_string);
    reads_back(text, OffsetId::parse, OffsetId::to_string);
    reads_back(text, RecallHandle::decode, RecallHandle::encode);

    // A unique id is the sender's own text. As a topic, the input gets past the base64.
    let handle = RecallHandle { unique_id: text.into(), ..recall() };
    assert_eq!(RecallHandle::decode(&handle.encode()), Some(handle));
    let shifted = RecallHandle { topic: text.into(), position: None, ..recall() }.encode();
    reads_back(&shifted, RecallHandle::decode, RecallHandle::encode);

    let start_offset = QueueOffset(u64::MAX - 64);
    let ack = QueueAck { start_offset, bits: text.into(), ..QueueAck::default() };
    let offsets = within(16 + text.len(), || ack.offsets());
    assert!([start_offset].into_iter().chain(offsets.into_iter().flatten()).is_sorted());
}

fn reads_back<T: PartialEq + Debug>(
    text: &str,
    read: fn(&str) -> Option<T>,
    write: fn(&T) -> String,
) {
    if let Some(handle) = within(64 + 4 * text.len(), || read(text)) {
        assert_eq!(read(&write(&handle)), Some(handle));
    }
}

fn recall() -> RecallHandle {
    let (topic, broker_name, unique_id) = ("t".into(), "b".into(), "id".into());
    RecallHandle { topic, broker_name, due: Timestamp(5), unique_id, position: Some(Position(9)) }
}

fn seeds() -> [String; 6] {
    let id = |host: &str| OffsetId { host: host.parse().unwrap(), position: Position(9) };
    let (offset, token) = (QueueOffset(7), Timestamp(100));
    [
        Handle { broker_name: "b".into(), ..Handle::default() }.to_string(),
        ReceiptHandle { queue: 3, offset, token, expires_at: Some(token) }.to_string(),
        id("127.0.0.1:1").to_string(),
        id("[::1]:1").to_string(),
        recall().encode(),
        "t b 5 id".into(),
    ]
}
