//! Inflating a body that its producer compressed, within a limit.

use std::io::{self, Read};

use crate::sys_flag;

#[derive(Debug, thiserror::Error)]
pub enum InflateError {
    #[error("its compressed body is damaged ({0}); check its producer")]
    Damaged(#[from] io::Error),
    #[error("its compression {0} is unknown; check its producer")]
    Unknown(i32),
    #[error("its body inflates past {0} bytes")]
    TooLarge(usize),
}

/// Inflates a body whose `sysFlag` says that it is compressed. Reads no further than the limit.
pub fn inflate(body: &[u8], flags: i32, bytes_max: usize) -> Result<Vec<u8>, InflateError> {
    let decoder: Box<dyn Read> = match flags & sys_flag::CODEC {
        // By the encoding GZIP, some gRPC SDKs mean gzip and others zlib.
        0 if body.starts_with(&[0x1F, 0x8B]) => Box::new(flate2::bufread::GzDecoder::new(body)),
        0 | sys_flag::CODEC_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(body)),
        sys_flag::CODEC_LZ4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        sys_flag::CODEC_ZSTD => Box::new(zstd::Decoder::with_buffer(body)?),
        other => return Err(InflateError::Unknown(other >> 8)),
    };
    let mut inflated = Vec::new();
    decoder.take((bytes_max as u64).saturating_add(1)).read_to_end(&mut inflated)?;
    if inflated.len() > bytes_max { Err(InflateError::TooLarge(bytes_max)) } else { Ok(inflated) }
}
