//! Records that lie back to back, with their properties and compressed bodies.

#![no_main]

use kerolox_fuzz::{PROPERTIES, deflate, record, sow, within};
use kerolox_message::compression::inflate;
use kerolox_message::{Position, Properties, Record, RecordError, Records, sys_flag};

libfuzzer_sys::fuzz_target!(init: sow("records", seeds()), |input: &[u8]| check(input));

const INFLATED_BYTES_MAX: usize = 64 << 10;

fn check(input: &[u8]) {
    let parse = |bytes| Record::parse(bytes).ok().map(|record| (bytes, record));
    let mut records = Records(input).flatten();
    while let Some((bytes, record)) = within(0, || records.find_map(parse)) {
        let mut sealed = Vec::new();
        record.write_sealed(&mut sealed);
        assert_eq!(Record::parse_sealed(&sealed), Ok(Record { position: Position(0), ..record }));
        let changed = record.flag as usize % sealed.len();
        sealed[changed] ^= 1 << (bytes.len() % 8);
        assert_eq!(Record::parse_sealed(&sealed), Err(RecordError::Checksum));

        check_properties(record.properties);
        if record.sys_flag & sys_flag::COMPRESSED != 0 {
            // LZ4's decoder has buffers for blocks of up to 8 MiB.
            let inflated =
                within(32 << 20, || inflate(record.body, record.sys_flag, INFLATED_BYTES_MAX));
            assert!(inflated.unwrap_or_default().len() <= INFLATED_BYTES_MAX);
        }
    }
}

/// A look-up agrees with a scan, and a copy has the same pairs.
fn check_properties(properties: Properties<'_>) {
    for (wanted, _) in properties.iter().take(16) {
        let last = properties.iter().filter(|&(key, _)| key == wanted).last();
        assert_eq!(properties.get(wanted), last.map(|(_, value)| value));
    }
    let mut copy = String::new();
    properties.copy_to(&mut copy, |_| true);
    assert!(Properties(&copy).iter().eq(properties.iter()));
}

fn seeds() -> Vec<Vec<u8>> {
    let (long, deflated) = ("t".repeat(200), deflate(&[7; 1000]));
    let compressed =
        |codec, body| Record { sys_flag: sys_flag::COMPRESSED | codec, ..record("t", body, "") };
    let records = [
        record("t", b"body", PROPERTIES),
        Record { born_host: "[::1]:1".parse().unwrap(), ..record(&long, b"body", "") },
        compressed(sys_flag::CODEC_ZLIB, &deflated),
        // The magic numbers of the others.
        compressed(0, b"\x1F\x8B\x08............"),
        compressed(sys_flag::CODEC_LZ4, b"\x04\x22\x4D\x18............"),
        compressed(sys_flag::CODEC_ZSTD, b"\x28\xB5\x2F\xFD............"),
    ];
    let twice = |record: &Record<'_>| {
        let mut bytes = Vec::new();
        record.write(&mut bytes);
        bytes.repeat(2)
    };
    records.iter().map(twice).collect()
}
