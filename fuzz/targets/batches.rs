//! The body of a batch send. It is read whole, or refused at the first message that is malformed.

#![no_main]

use kerolox_fuzz::{PROPERTIES, sow, within};
use kerolox_message::Properties;
use kerolox_message::batch::{self, Entry};

libfuzzer_sys::fuzz_target!(init: sow("batches", seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Ok(entries) = within(256 + 8 * input.len(), || batch::parse(input)) else { return };
    let written = write(&entries);
    assert_eq!(written.len(), input.len());
    assert_eq!(batch::parse(&written).as_ref(), Ok(&entries));
    if let Some((_, cut)) = input.split_last() {
        assert_eq!(batch::parse(cut).unwrap_err().number, entries.len());
    }
}

fn write(entries: &[Entry<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    entries.iter().for_each(|entry| entry.write(&mut bytes));
    bytes
}

fn seeds() -> [Vec<u8>; 2] {
    let entry = |body, properties| Entry { flag: 1, body, properties: Properties(properties) };
    [write(&[entry(b"one", PROPERTIES), entry(b"two", "名\x01值")]), write(&[entry(b"", ""); 5])]
}
