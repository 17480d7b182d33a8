//! A stream of frames. It reads the same however it is cut, and each frame reads back.

#![no_main]

use bytes::BytesMut;
use kerolox_fuzz::{PROPERTIES, sow, within};
use kerolox_message::Properties;
use kerolox_remoting::protocol::send::Send;
use kerolox_remoting::{Format, Frame, FrameError};

libfuzzer_sys::fuzz_target!(init: sow("frames", seeds()), |input: &[u8]| check(input));

fn check(stream: &[u8]) {
    let whole = within(16_384 + 64 * stream.len(), || read(stream, usize::MAX));
    assert_eq!(read(stream, 1 + stream.len() % 23), whole);
    for frame in whole.0 {
        assert_eq!(read(&encode(&frame), usize::MAX), (vec![frame], None));
    }
}

fn read(stream: &[u8], step: usize) -> (Vec<Frame>, Option<FrameError>) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in stream.chunks(step) {
        buffer.extend_from_slice(piece);
        while let Some(decoded) = Frame::decode(&mut buffer).transpose() {
            match decoded {
                Ok(frame) => frames.push(frame),
                Err(cause) => return (frames, Some(cause)),
            }
        }
    }
    (frames, None)
}

fn encode(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes).unwrap();
    bytes
}

fn seeds() -> [Vec<u8>; 2] {
    let send = Send { topic: "t", properties: Properties(PROPERTIES), ..Send::default() };
    let frames = [send.to_frame().with_body("body"), Frame::new(17).with_remark("没有 \"t\"")];
    [Format::Json, Format::Binary].map(|format| {
        frames.iter().flat_map(|frame| encode(&Frame { format, ..frame.clone() })).collect()
    })
}
