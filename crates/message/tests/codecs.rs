//! Records and batches read back as written, and nothing else passes for one.

use std::net::{IpAddr, SocketAddr};

use kerolox_message::batch::{self, Entry};
use kerolox_message::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn record<'a>(topic: &'a str, body: &'a [u8], properties: &'a str, ip: IpAddr) -> Record<'a> {
    Record {
        topic,
        queue: 3,
        offset: QueueOffset(4),
        position: Position(0),
        flag: -1,
        sys_flag: sys_flag::COMPRESSED,
        born_at: Timestamp(6),
        born_host: SocketAddr::new(ip, 7),
        stored_at: Timestamp(8),
        store_host: SocketAddr::from(([10, 0, 0, 1], 10911)),
        reconsume_times: 9,
        prepared_position: Position(10),
        body_crc: body_crc(body),
        body,
        properties: Properties(properties),
    }
}

#[test]
fn the_layout_is_upstreams() {
    let mut bytes = Vec::new();
    record("t", b"123456789", "k\x01v", [127, 0, 0, 1].into()).write(&mut bytes);
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let expected = "00000068 daa320a7 4bf43926 00000003 ffffffff 0000000000000004 0000000000000000 \
        00000001 0000000000000006 7f000001 00000007 0000000000000008 0a000001 00002a9f 00000009 \
        000000000000000a 00000009 313233343536373839 01 74 0003 6b0176";
    assert_eq!(hex, expected.replace(' ', ""));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_sealed_record_reads_back_and_shows_any_flipped_bit(
        topic in "[a-z]{1,255}",
        body in vec(any::<u8>(), 0..400),
        properties in ".{0,40}",
        ip: IpAddr,
        bit: prop::sample::Index,
    ) {
        let written = record(&topic, &body, &properties, ip);
        let mut bytes = Vec::new();
        written.write_sealed(&mut bytes);
        prop_assert_eq!(Record::parse_sealed(&bytes), Ok(written));

        let twice = bytes.repeat(2);
        prop_assert_eq!(Records(&twice).collect::<Vec<_>>(), [Ok(&bytes[..]); 2]);

        let bit = bit.index(bytes.len() * 8);
        bytes[bit / 8] ^= 1 << (bit % 8);
        prop_assert_eq!(Record::parse_sealed(&bytes), Err(RecordError::Checksum));
    }

    #[test]
    fn a_cut_record_is_refused(body in vec(any::<u8>(), 0..100), cut: prop::sample::Index) {
        let mut bytes = Vec::new();
        record("t", &body, "k\x01v", [0; 16].into()).write(&mut bytes);
        bytes.truncate(1 + cut.index(bytes.len() - 1));
        prop_assert_eq!(Record::parse(&bytes), Err(RecordError::Truncated));
        prop_assert_eq!(Records(&bytes).collect::<Vec<_>>(), [Err(RecordError::Truncated)]);
    }

    #[test]
    fn a_batch_reads_back_and_a_cut_names_its_last_message(
        parts in vec((any::<i32>(), vec(any::<u8>(), 0..50), ".{0,20}"), 1..8),
        cut in 1..22usize,
    ) {
        let entries: Vec<_> = parts
            .iter()
            .map(|(flag, body, text)| Entry { flag: *flag, body, properties: Properties(text) })
            .collect();
        let mut bytes = Vec::new();
        entries.iter().for_each(|entry| entry.write(&mut bytes));
        prop_assert_eq!(batch::parse(&bytes), Ok(entries));
        prop_assert_eq!(batch::parse(&bytes[..bytes.len() - cut]).unwrap_err().number, parts.len());
    }
}
