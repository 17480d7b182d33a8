//! One stream of bytes in files that are each named after their first byte's place in it. The
//! commit log, each queue's index and the timer log are such streams.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::names_in;
use crate::error::failed;
use crate::{Error, Result};

pub struct Series {
    parts: Vec<Part>,
    /// The fewest bytes that one read of a file asks for.
    pub read_ahead: usize,
    /// A part's start, and its file.
    open: Option<(u64, File)>,
    buffer: Vec<u8>,
    buffered: Range<u64>,
}

struct Part {
    bytes: Range<u64>,
    path: PathBuf,
}

impl Series {
    pub fn open(directories: &[PathBuf], read_ahead: usize) -> Result<Self> {
        let mut parts = Vec::new();
        for directory in directories {
            for name in names_in(directory)? {
                let start =
                    name.parse::<i64>().ok().filter(|&start| start >= 0 && name.len() == 20);
                let (Some(start), path) = (start, directory.join(name)) else { continue };
                let size = path.metadata().map_err(failed("read", &path))?.len();
                // A broker that is killed may leave its newest file empty.
                let bytes = start as u64..start as u64 + size;
                parts.extend((size > 0).then_some(Part { bytes, path }));
            }
        }
        parts.sort_by_key(|part| part.bytes.start);
        if let Some([part, next]) =
            parts.array_windows().find(|[part, next]| part.bytes.end != next.bytes.start)
        {
            return Err(Error::Damaged {
                path: part.path.clone(),
                offset: part.bytes.end - part.bytes.start,
                cause: format!("it ends there, but the next file is {}", next.path.display()),
            });
        }
        Ok(Self { parts, read_ahead, open: None, buffer: Vec::new(), buffered: 0..0 })
    }

    pub fn extent(&self) -> Range<u64> {
        let ends = self.parts.first().zip(self.parts.last());
        ends.map_or(0..0, |(first, last)| first.bytes.start..last.bytes.end)
    }

    pub fn file_starts(&self) -> Vec<u64> {
        self.parts.iter().map(|part| part.bytes.start).collect()
    }

    /// The end of the file that `at` falls in.
    pub fn file_end(&self, at: u64) -> u64 {
        self.part(at).map_or(at, |part| part.bytes.end)
    }

    /// The file that `at` falls in or after, and the offset there.
    pub fn place(&self, at: u64) -> (PathBuf, u64) {
        let part = self.part(at);
        part.map(|part| (part.path.clone(), at - part.bytes.start)).unwrap_or_default()
    }

    pub fn damage(&self, at: u64, cause: impl ToString) -> Error {
        let (path, offset) = self.place(at);
        Error::Damaged { path, offset, cause: cause.to_string() }
    }

    /// Gives `None` unless one file has all of these bytes.
    pub fn read(&mut self, at: u64, size: usize) -> Result<Option<&[u8]>> {
        let end = at.saturating_add(size as u64);
        if at < self.buffered.start || end > self.buffered.end {
            let parts = &self.parts[..self.parts.partition_point(|part| part.bytes.start <= at)];
            let Some(Part { bytes, path }) = parts.last().filter(|part| end <= part.bytes.end)
            else {
                return Ok(None);
            };
            let file = match self.open.take() {
                Some((start, file)) if start == bytes.start => file,
                _ => File::open(path).map_err(failed("open", path))?,
            };
            let count = (bytes.end - at).min(size.max(self.read_ahead) as u64) as usize;
            self.buffer.resize(count.max(self.buffer.len()), 0);
            self.buffered = 0..0;
            let read = file.read_exact_at(&mut self.buffer[..count], at - bytes.start);
            read.map_err(failed("read", path))?;
            (self.open, self.buffered) = (Some((bytes.start, file)), at..at + count as u64);
        }
        Ok(Some(&self.buffer[(at - self.buffered.start) as usize..][..size]))
    }

    pub fn array<const N: usize>(&mut self, at: u64) -> Result<Option<[u8; N]>> {
        Ok(self.read(at, N)?.and_then(<[u8]>::first_chunk).copied())
    }

    fn part(&self, at: u64) -> Option<&Part> {
        self.parts[..self.parts.partition_point(|part| part.bytes.start <= at)].last()
    }
}

/// The big-endian number in these bytes of an entry.
pub fn number(entry: &[u8], field: Range<usize>) -> u64 {
    entry[field].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
