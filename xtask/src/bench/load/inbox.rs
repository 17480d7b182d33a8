//! Incoming frames, split and read where they lie. The real decoder would cost the generator
//! about as much as it costs a server, so it is kept for the rare frame that needs it.

use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use kerolox_remoting::{FRAME_BYTES_MAX, Frame};
use memchr::memmem::Finder;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

/// One read can take a connection's whole window.
const READ_BYTES: usize = 512 << 10;

/// The bit of a header's `flag` that tells an answer from the broker's own requests.
pub const RESPONSE: u64 = 1;

/// The bytes that have come from one connection.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    /// How many of them have been handed out.
    taken: usize,
}

impl Inbox {
    /// What new bytes are appended to.
    pub fn room(&mut self) -> Result<&mut Vec<u8>> {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        ensure!(self.bytes.len() <= FRAME_BYTES_MAX, "a frame is over the protocol's limit");
        self.bytes.reserve(READ_BYTES);
        Ok(&mut self.bytes)
    }

    /// Reads once. The end of the stream is an error.
    pub fn fill(&mut self, stream: &TcpStream) -> Result<()> {
        match rustix::io::read(stream, spare_capacity(self.room()?)) {
            Ok(0) => bail!("the peer closed the connection"),
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Err(cause) => Err(cause).context("reading from the connection"),
        }
    }

    /// Hands out the frames that have arrived whole since the last call.
    pub fn take(&mut self) -> Frames<'_> {
        let fresh = &self.bytes[self.taken..];
        let length = Frames(fresh).map(|frame| frame.whole.len()).sum();
        self.taken += length;
        Frames(&fresh[..length])
    }
}

/// Frames that lie back to back.
pub struct Frames<'a>(&'a [u8]);

impl<'a> Frames<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = RawFrame<'a>;

    fn next(&mut self) -> Option<RawFrame<'a>> {
        let length = u32::from_be_bytes(*self.0.first_chunk()?) as usize;
        let whole = self.0.split_off(..4 + length)?;
        let split = whole[4..]
            .split_first_chunk()
            .and_then(|(layout, rest)| rest.split_at_checked(u32::from_be_bytes(*layout) as usize));
        // A header that is malformed or not JSON reads as empty, so that no key is found in it.
        let (header, body) = split.unwrap_or_default();
        Some(RawFrame { whole, header, body })
    }
}

pub struct RawFrame<'a> {
    whole: &'a [u8],
    pub header: &'a [u8],
    pub body: &'a [u8],
}

impl RawFrame<'_> {
    pub fn decode(&self) -> Result<Frame> {
        Frame::decode(&mut BytesMut::from(self.whole))?.context("the frame is cut short")
    }
}

/// Finds one key in JSON headers. Text cannot pass for a key, because its quotes are escaped.
pub struct Key {
    name: &'static str,
    finder: Finder<'static>,
}

impl Key {
    pub fn new(name: &'static str) -> Self {
        Self { name, finder: Finder::new(&format!("\"{name}\":")).into_owned() }
    }

    /// The key's value, which is digits with or without quotes.
    pub fn number(&self, header: &[u8]) -> Result<u64> {
        self.find_number(header).with_context(|| {
            format!("no number `{}` in the header `{}`", self.name, String::from_utf8_lossy(header))
        })
    }

    /// The key's value, which is text without escapes.
    pub fn text<'a>(&self, header: &'a [u8]) -> Option<&'a str> {
        let value = self.onward(header)?.strip_prefix(b"\"")?;
        str::from_utf8(&value[..memchr::memchr(b'"', value)?]).ok()
    }

    fn onward<'a>(&self, header: &'a [u8]) -> Option<&'a [u8]> {
        Some(&header[self.finder.find(header)? + self.finder.needle().len()..])
    }

    fn find_number(&self, header: &[u8]) -> Option<u64> {
        let value = self.onward(header)?;
        let value = value.strip_prefix(b"\"").unwrap_or(value);
        value.first().filter(|byte| byte.is_ascii_digit())?;
        let mut digits = value.iter().take_while(|byte| byte.is_ascii_digit());
        digits.try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_in_whole_frames_and_never_in_text() {
        let mut frame = Frame::new(14).with_remark(r#""opaque":1"#).with_body(&b"body"[..]);
        frame.opaque = 77;
        frame.fields.push("queueId", "5");
        let mut inbox = Inbox::default();
        frame.encode(&mut inbox.bytes).unwrap();
        frame.encode(&mut inbox.bytes).unwrap();
        inbox.bytes.pop();

        let frames: Vec<_> = inbox.take().collect();
        let [only] = &frames[..] else { panic!("{} frames are whole", frames.len()) };
        assert_eq!(only.body, b"body");
        assert_eq!(Key::new("opaque").number(only.header).unwrap(), 77);
        assert_eq!(Key::new("queueId").number(only.header).unwrap(), 5);
        assert!(Key::new("remark").number(only.header).is_err());
        assert_eq!(inbox.take().count(), 0);
    }
}
