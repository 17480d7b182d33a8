//! Frames and bodies: what we write reads back, and so does what stock clients write.

#![allow(clippy::unwrap_used)]

mod bodies;
mod frames;
mod generated;

use bytes::BytesMut;
use kerolox_remoting::{Frame, FrameError};

const JSON: u8 = 0;
const BINARY: u8 = 1;

/// A frame put together without the encoder under test.
fn framed(format: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let length = (4 + header.len() + body.len()) as u32;
    let layout = u32::from(format) << 24 | header.len() as u32;
    [&length.to_be_bytes(), &layout.to_be_bytes(), header, body].concat()
}

fn decode(bytes: &[u8]) -> Result<Option<Frame>, FrameError> {
    Frame::decode(&mut BytesMut::from(bytes))
}

fn encode(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes).unwrap();
    bytes
}
