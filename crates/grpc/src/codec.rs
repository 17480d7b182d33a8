//! Protocol buffers in gRPC frames.

use std::marker::PhantomData;

use bytes::Buf;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message};
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder, EncodeBuf, Encoder};

/// The most messages in one send, and handles in one acknowledgement.
pub const ENTRIES_MAX: usize = 1024;

/// A call's buffers start at this size. Most calls are small, and thousands may be parked.
const BUFFER_BYTES: usize = 256;

/// A stream's messages are gathered up to this size for one write.
const GATHERED_BYTES: usize = 64 << 10;

/// Writes `Out` and reads `In`.
pub struct Codec<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out, In> Default for Codec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Default + 'static> tonic::codec::Codec
    for Codec<Out, In>
{
    type Encode = Out;
    type Decode = In;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Out: Message, In> Encoder for Codec<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, message: Out, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.reserve(message.encoded_len());
        message.encode_raw(out);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, GATHERED_BYTES)
    }
}

impl<Out, In: Message + Default> Decoder for Codec<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let malformed = |cause| Status::invalid_argument(format!("{cause}; check the client"));
        let bytes = input.copy_to_bytes(input.remaining());
        if count_entries(&bytes).map_err(malformed)? > ENTRIES_MAX {
            return Err(Status::resource_exhausted(format!(
                "the request has over {ENTRIES_MAX} entries; split it"
            )));
        }
        In::decode(bytes).map(Some).map_err(malformed)
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, GATHERED_BYTES)
    }
}

/// How often the most frequent field comes. Two bytes can stand for an entry that takes hundreds in
/// memory, so they are counted first.
fn count_entries(mut bytes: &[u8]) -> Result<usize, DecodeError> {
    let mut counts = [0; 16];
    while !bytes.is_empty() {
        let (number, kind) = decode_key(&mut bytes)?;
        skip_field(kind, number, &mut bytes, DecodeContext::default())?;
        counts[number as usize % counts.len()] += 1;
    }
    Ok(counts.into_iter().fold(0, usize::max))
}
