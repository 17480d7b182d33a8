//! Loads that are meant to disturb others: floods of one request, and peers that never read.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::{Result, ensure};
use kerolox_remoting::{Frame, request, status};

use super::TOPIC;
use super::link::{self, Link};
use super::query::query_request;
use crate::wire;

const IN_FLIGHT: u64 = 256;

/// A server cuts off a peer that does not read, so new ones come after this long.
const SLOW_READER_LIFE: Duration = Duration::from_secs(5);

/// More answers than the sockets' buffers hold.
const SLOW_READER_PULLS: usize = 4;

/// Makes one request so many times. Each must succeed.
pub fn repeat(broker: SocketAddr, request: &Frame, count: u64) -> Result<()> {
    let mut link = Link::connect(broker)?;
    let mut encoded = Vec::new();
    request.encode(&mut encoded)?;
    let (mut asked, mut answered) = (0, 0);
    while answered < count {
        while asked < count.min(answered + IN_FLIGHT) {
            link.outbox.extend_from_slice(&encoded);
            asked += 1;
        }
        link::exchange(slice::from_mut(&mut link))?;
        for answer in link.take_answers()? {
            answer.into_result()?;
            answered += 1;
        }
    }
    Ok(())
}

/// Keeps a query in flight on each of so many connections, and gives how many were answered.
/// No retained message of the load's topic may have the key.
pub fn query_in_vain(
    broker: SocketAddr,
    key: &str,
    connections: usize,
    duration: Duration,
) -> Result<u64> {
    let query = query_request(key, false);
    let mut links = Vec::new();
    for _ in 0..connections {
        let mut link = Link::connect(broker)?;
        query.encode(&mut link.outbox)?;
        links.push(link);
    }
    let start = Instant::now();
    let mut answered = 0;
    while start.elapsed() < duration {
        link::exchange(&mut links)?;
        for link in &mut links {
            for Frame { code, remark, .. } in link.take_answers()? {
                // The second is for a search that has reached its bound.
                let is_in_vain = matches!(code, status::NOT_FOUND | status::BAD_PARAMETER);
                ensure!(is_in_vain, "a query for an expired key got code {code}: {remark}");
                query.encode(&mut link.outbox)?;
                answered += 1;
            }
        }
    }
    Ok(answered)
}

/// Has so many connections pull the first message of the load's topic, and never read it.
pub fn pull_without_reading(
    broker: SocketAddr,
    connections: usize,
    duration: Duration,
) -> Result<()> {
    let mut pull = Vec::new();
    Frame::new(request::PULL).with_header(&wire::pull_header(TOPIC, 0, 0)).encode(&mut pull)?;
    let start = Instant::now();
    while start.elapsed() < duration {
        let mut readers = Vec::new();
        for _ in 0..connections {
            let mut reader = TcpStream::connect(broker)?;
            reader.write_all(&pull.repeat(SLOW_READER_PULLS))?;
            readers.push(reader);
        }
        thread::sleep(SLOW_READER_LIFE);
    }
    Ok(())
}
