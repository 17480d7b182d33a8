//! What the fuzz targets share. `docs/testing.md` says how to run them.

use std::fs;
use std::path::Path;

use kerolox_message::{Position, Properties, QueueOffset, Record, Timestamp, body_crc};

/// Ends each part of an input. Unlike a length before each, it survives an insertion.
const MARK: &str = "\n§\n";

/// Puts a target's seeds where cargo-fuzz keeps its corpus. libFuzzer reads that afterwards.
pub fn sow(target: &str, seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Fails if `work` ever holds more than this many bytes on this thread.
#[track_caller]
pub fn within<T>(bytes_max: usize, work: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let held = allocation_counter::measure(|| outcome = Some(work())).bytes_max;
    assert!(held <= bytes_max as u64, "it took {held} bytes, and may take {bytes_max}");
    outcome.unwrap()
}

/// The parts of an input, each with its first byte, which says what it is.
pub fn parts(mut input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let kind = *input.split_off_first()?;
        let end = input.windows(MARK.len()).position(|bytes| bytes == MARK.as_bytes());
        let part = &input[..end.unwrap_or(input.len())];
        input = end.map_or(&[], |end| &input[end + MARK.len()..]);
        Some((kind, part))
    })
}

pub fn add_part(input: &mut Vec<u8>, kind: u8, part: impl AsRef<[u8]>) {
    input.extend([&[kind], part.as_ref(), MARK.as_bytes()].concat());
}

pub fn record<'a>(topic: &'a str, body: &'a [u8], properties: &'a str) -> Record<'a> {
    let host = ([127, 0, 0, 1], 10911).into();
    Record {
        topic,
        queue: 0,
        offset: QueueOffset(0),
        position: Position(0),
        flag: 0,
        sys_flag: 0,
        born_at: Timestamp(1),
        born_host: host,
        stored_at: Timestamp(1000),
        store_host: host,
        reconsume_times: 0,
        prepared_position: Position(0),
        body_crc: body_crc(body),
        body,
        properties: Properties(properties),
    }
}

pub const PROPERTIES: &str = "UNIQ_KEY\x01id\x02TAGS\x01paid\x02KEYS\x01a b\x02size\x015\x02";

pub fn deflate(bytes: &[u8]) -> Vec<u8> {
    let (mut encoder, mut deflated) =
        (flate2::read::ZlibEncoder::new(bytes, <_>::default()), vec![]);
    std::io::copy(&mut encoder, &mut deflated).unwrap();
    deflated
}
