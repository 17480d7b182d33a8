//! A server's files: how large they are, putting them out of memory, and how fast the disk is.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::usage;

/// The space that the files under `directory` take.
pub fn size(directory: &Path) -> Result<u64> {
    // Retention may have removed one since.
    let found = files(directory)?.into_iter().filter_map(|file| file.metadata().ok());
    Ok(found.map(|file| file.blocks() * 512).sum())
}

/// Has the next read of any file under `directory` go to the disk. Process `pid` has them open.
pub fn evict(directory: &Path, pid: u32) -> Result<()> {
    rustix::fs::sync();
    page_out(directory, pid).context("unmapping the store's pages, which needs CAP_SYS_NICE")?;
    for file in files(directory)? {
        fadvise(File::open(file)?, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

/// The bytes a second at which the first GiB of the largest files is read, straight through.
pub fn read_rate(directory: &Path) -> Result<f64> {
    let mut files = files(directory)?;
    files.sort_by_cached_key(|file| file.metadata().map_or(0, |file| file.blocks()));
    let (start, before, mut buffer) = (Instant::now(), disk_bytes("self")?, vec![0; 1 << 20]);
    let mut bytes = 0;
    while let Some(file) = files.pop().filter(|_| bytes < 1 << 30) {
        let mut file = File::open(file)?;
        while let count @ 1.. = file.read(&mut buffer)? {
            bytes += count;
        }
    }
    Ok((disk_bytes("self")? - before) / start.elapsed().as_secs_f64())
}

/// What a process has had the disk read so far.
pub fn disk_bytes(process: impl std::fmt::Display) -> Result<f64> {
    Ok(usage::field(&format!("/proc/{process}/io"), "read_bytes")?.parse()?)
}

fn files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(files(&path)?);
        } else if path.is_file() {
            found.push(path);
        }
    }
    Ok(found)
}

/// `fadvise` spares mapped pages, and the Java broker maps all of its store: without this it reads
/// no byte from the disk. No crate that we use has the call.
#[allow(unsafe_code)]
fn page_out(directory: &Path, pid: u32) -> Result<()> {
    let process = pidfd_open(Pid::from_raw(pid as i32).context("no pid")?, PidfdFlags::empty())?;
    let directory = directory.canonicalize()?.display().to_string();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    for mapping in maps.lines().filter(|mapping| mapping.contains(&directory)) {
        let mut bounds = mapping.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16));
        let (start, end) = (bounds.next().context(mapping.to_owned())??, bounds.next());
        let length = end.context(mapping.to_owned())?? - start;
        let range = libc::iovec { iov_base: start as *mut _, iov_len: length };
        // SAFETY: the kernel reads `range` alone, and the advice changes no byte of either process.
        let outcome = unsafe {
            let (process, advice) = (process.as_raw_fd(), libc::MADV_PAGEOUT);
            libc::syscall(libc::SYS_process_madvise, process, &raw const range, 1usize, advice, 0)
        };
        if outcome < 0 {
            return Err(io::Error::last_os_error().into());
        }
    }
    Ok(())
}
