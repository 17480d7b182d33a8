//! Non-blocking connections to a broker, any number of them driven by one `poll`.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kerolox_remoting::Frame;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_rustls::rustls::ClientConfig;

use super::{Inbox, tls};

/// A server that is silent for this long has hung. A parked pull returns in half of it.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Link {
    stream: TcpStream,
    tls: Option<tls::Session>,
    pub inbox: Inbox,
    /// Frames that the next [`exchange`] sends.
    pub outbox: Vec<u8>,
}

impl Link {
    pub fn connect(broker: SocketAddr) -> Result<Self> {
        Self::connect_with(broker, None)
    }

    pub fn connect_with(broker: SocketAddr, tls: Option<&Arc<ClientConfig>>) -> Result<Self> {
        let mut stream =
            TcpStream::connect(broker).with_context(|| format!("dialling {broker}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let tls = tls.map(|config| tls::Session::open(config, &mut stream)).transpose()?;
        stream.set_nonblocking(true)?;
        Ok(Self { stream, tls, inbox: Inbox::default(), outbox: Vec::new() })
    }

    /// Makes a request on a link with no other in flight. A refusal is an error.
    pub fn call(&mut self, request: &Frame) -> Result<Frame> {
        Ok(self.ask(request)?.into_result()?)
    }

    /// The same, but a refusal is an answer.
    pub fn ask(&mut self, request: &Frame) -> Result<Frame> {
        request.encode(&mut self.outbox)?;
        loop {
            exchange(slice::from_mut(self))?;
            if let Some(answer) = self.take_answers()?.into_iter().next() {
                return Ok(answer);
            }
        }
    }

    /// Decodes the answers that have arrived, and passes over the broker's own requests.
    pub fn take_answers(&mut self) -> Result<Vec<Frame>> {
        let mut frames =
            self.inbox.take().map(|frame| frame.decode()).collect::<Result<Vec<_>>>()?;
        frames.retain(Frame::is_response);
        Ok(frames)
    }

    /// Writes all of the outbox.
    pub fn flush_all(&mut self) -> Result<()> {
        self.flush()?;
        while self.has_output() {
            let (mut wait, patience) =
                ([PollFd::new(&self.stream, PollFlags::OUT)], PATIENCE.try_into()?);
            let ready = rustix::io::retry_on_intr(|| poll(&mut wait, Some(&patience)))?;
            ensure!(ready > 0, "the server has read nothing for {PATIENCE:?}");
            self.flush()?;
        }
        Ok(())
    }

    /// Writes as much of the outbox as the socket takes.
    pub fn flush(&mut self) -> Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.write(&mut self.outbox, &mut self.stream)?;
        } else if !self.outbox.is_empty() {
            match self.stream.write(&self.outbox) {
                Ok(written) => drop(self.outbox.drain(..written)),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                Err(cause) => return Err(cause).context("writing to the connection"),
            }
        }
        Ok(())
    }

    fn has_output(&self) -> bool {
        !self.outbox.is_empty() || self.tls.as_ref().is_some_and(tls::Session::has_output)
    }

    fn fill(&mut self) -> Result<()> {
        match &mut self.tls {
            Some(tls) => tls.read(&mut self.stream, self.inbox.room()?),
            None => self.inbox.fill(&self.stream),
        }
    }
}

/// Writes each outbox, waits until some link can go on, and reads each that has input.
pub fn exchange(links: &mut [Link]) -> Result<()> {
    ensure!(exchange_within(links, PATIENCE)?, "the server has been silent for {PATIENCE:?}");
    Ok(())
}

/// The same, but it returns `false` if no link can go on within `wait`.
pub fn exchange_within<'a>(
    links: impl IntoIterator<Item = &'a mut Link>,
    wait: Duration,
) -> Result<bool> {
    let (mut links, wait) = (Vec::from_iter(links), Timespec::try_from(wait)?);
    links.iter_mut().try_for_each(|link| link.flush())?;
    let mut waits = Vec::from_iter(links.iter().map(|link| {
        let output = if link.has_output() { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(&link.stream, PollFlags::IN | output)
    }));
    let ready = rustix::io::retry_on_intr(|| poll(&mut waits, Some(&wait)))?;

    let events: Vec<_> = waits.iter().map(PollFd::revents).collect();
    for (link, events) in links.iter_mut().zip(events) {
        if !(events - PollFlags::OUT).is_empty() {
            link.fill()?;
        }
    }
    Ok(ready > 0)
}
