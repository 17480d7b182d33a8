//! Properties of both headers and of fastjson, on generated input.

use std::collections::BTreeMap;

use bytes::BytesMut;
use kerolox_remoting::protocol::MessageQueue;
use kerolox_remoting::{Format, Frame, Language, fastjson};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{decode, encode};

/// Mostly characters that mean something to a parser.
fn text() -> impl Strategy<Value = String> {
    let syntax = prop::sample::select(Vec::from_iter("{}[]:,\"\\-0 \n\x01\x02".chars()));
    vec(prop_oneof![3 => syntax, 1 => any::<char>()], 0..8).prop_map(String::from_iter)
}

prop_compose! {
    fn frame()(
        (code, version, opaque, flags) in any::<(i16, i16, i32, i32)>(),
        language in (0..14u8).prop_map(Language::from_number),
        format in prop_oneof![Just(Format::Json), Just(Format::Binary)],
        remark in text(),
        pairs in vec((text(), text()), 0..5),
        body in vec(any::<u8>(), 0..30),
    ) -> Frame {
        let (code, version) = (code.into(), version.into());
        let mut frame = Frame { language, version, opaque, flags, format, ..Frame::new(code) };
        pairs.iter().for_each(|(key, value)| frame.fields.push(key, value));
        frame.with_remark(remark).with_body(body)
    }
}

fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![any::<i64>().prop_map(Value::from), text().prop_map(Value::from)];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let object = btree_map(text(), inner.clone(), 0..4).prop_map(Value::from_iter);
        prop_oneof![vec(inner, 0..4).prop_map(Value::from), object]
    })
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct ByQueue(#[serde(with = "fastjson::bare_keys")] BTreeMap<MessageQueue, ByNumber>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct ByNumber(#[serde(with = "fastjson::bare_keys")] BTreeMap<i64, Vec<String>>);

fn by_queue() -> impl Strategy<Value = ByQueue> {
    let queue = (text(), any::<u32>(), text())
        .prop_map(|(broker_name, queue_id, topic)| MessageQueue { broker_name, queue_id, topic });
    let by_number = btree_map(any::<i64>(), vec(text(), 0..3), 0..3).prop_map(ByNumber);
    btree_map(queue, by_number, 0..4).prop_map(ByQueue)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn frames_read_back_however_the_stream_is_cut(frames in vec(frame(), 1..4), step in 1..200usize) {
        let stream: Vec<u8> = frames.iter().flat_map(encode).collect();
        let (mut input, mut read) = (BytesMut::new(), Vec::new());
        for piece in stream.chunks(step) {
            input.extend_from_slice(piece);
            read.extend(std::iter::from_fn(|| Frame::decode(&mut input).unwrap()));
        }
        prop_assert_eq!(read, frames);
        prop_assert!(input.is_empty());
    }

    #[test]
    fn a_mangled_frame_is_refused_or_is_one_that_we_could_have_written(
        frame in frame(),
        changes in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = encode(&frame);
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        if let Ok(Some(read)) = decode(&bytes) {
            prop_assert_eq!(decode(&encode(&read)), Ok(Some(read)));
        }
    }

    #[test]
    fn plain_json_passes_through_fastjson_unchanged(value in json()) {
        prop_assert_eq!(fastjson::to_vec(&value), serde_json::to_vec(&value).unwrap());
        let pretty = serde_json::to_vec_pretty(&value).unwrap();
        prop_assert_eq!(fastjson::from_slice::<Value>(&pretty).unwrap(), value);
    }

    #[test]
    fn bare_keys_read_back_and_quoted_they_are_json(table in by_queue()) {
        let (bare, quoted) = (fastjson::to_vec(&table), fastjson::to_standard_vec(&table));
        prop_assert_eq!(&fastjson::from_slice::<ByQueue>(&bare).unwrap(), &table);
        prop_assert_eq!(&serde_json::from_slice::<ByQueue>(&quoted).unwrap(), &table);
    }

    #[test]
    fn a_body_cut_anywhere_is_refused(table in by_queue(), cut: Index) {
        let body = fastjson::to_vec(&table);
        prop_assert!(fastjson::from_slice::<ByQueue>(&body[..cut.index(body.len())]).is_err());
    }
}
