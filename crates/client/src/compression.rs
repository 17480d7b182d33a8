//! Compressing a body, and inflating one within a limit.

use std::io::{self, Write};

use kerolox_message::compression::{self, InflateError};
use kerolox_message::sys_flag;

/// Upstream's level, for zlib and zstd alike.
const LEVEL: u32 = 5;

/// How a producer compresses large bodies. Consumers read all of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Bodies are sent as they are.
    None,
    /// The one that every RocketMQ client reads.
    #[default]
    Zlib,
    /// The fastest. Java clients read it from 4.9.4 on; Go and C++ clients do not.
    Lz4,
    /// The smallest. Java clients read it from 4.9.4 on; Go and C++ clients do not.
    Zstd,
}

impl Compression {
    /// Returns the compressed body and its `sysFlag` bits, unless that would save nothing.
    pub(crate) fn compress(self, body: &[u8]) -> Option<(Vec<u8>, i32)> {
        let (compressed, codec) = match self {
            Self::None => return None,
            Self::Zlib => (zlib(body), sys_flag::CODEC_ZLIB),
            Self::Lz4 => (lz4(body), sys_flag::CODEC_LZ4),
            Self::Zstd => (zstd::bulk::compress(body, LEVEL as i32), sys_flag::CODEC_ZSTD),
        };
        let compressed = compressed.ok().filter(|compressed| compressed.len() < body.len())?;
        Some((compressed, sys_flag::COMPRESSED | codec))
    }
}

fn zlib(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(LEVEL));
    encoder.write_all(body)?;
    encoder.finish()
}

fn lz4(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(body)?;
    Ok(encoder.finish()?)
}

/// Inflates a body whose `sysFlag` says that it is compressed. Reads no further than the limit.
pub fn inflate(body: &[u8], flags: i32, bytes_max: usize) -> Result<Vec<u8>, String> {
    compression::inflate(body, flags, bytes_max).map_err(|cause| match cause {
        InflateError::TooLarge(_) => format!("{cause}; raise the consumer's `max_body_bytes`"),
        _ => cause.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CODECS: [Compression; 3] = [Compression::Zlib, Compression::Lz4, Compression::Zstd];

    #[test]
    fn a_body_inflates_up_to_the_limit_and_no_further() {
        let body = b"kerolox ".repeat(10_000);
        for codec in CODECS {
            let (compressed, flags) = codec.compress(&body).unwrap();
            assert_eq!(inflate(&compressed, flags, body.len()).unwrap(), body);
            let refusal = inflate(&compressed, flags, body.len() - 1).unwrap_err();
            assert!(refusal.contains("inflates past 79999 bytes"), "{refusal}");
        }
    }

    #[test]
    fn a_body_that_was_cut_short_is_damaged() {
        for codec in CODECS {
            let (compressed, flags) = codec.compress(&b"kerolox ".repeat(10_000)).unwrap();
            let outcome = inflate(&compressed[..compressed.len() / 2], flags, 1 << 20);
            assert!(outcome.unwrap_err().contains("damaged"), "{codec:?}");
        }
    }

    #[test]
    fn noise_is_left_as_it_is() {
        let mut noise = vec![0; 8192];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert!(CODECS.iter().all(|codec| codec.compress(&noise).is_none()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_mangled_body_stays_within_the_limit(codec in 0..3usize, at: usize, byte: u8) {
            let (mut compressed, flags) = CODECS[codec].compress(&[7; 5000]).unwrap();
            let at = at % compressed.len();
            compressed[at] = byte;
            prop_assert!(inflate(&compressed, flags, 6000).map_or(0, |body| body.len()) <= 6000);
        }
    }
}
