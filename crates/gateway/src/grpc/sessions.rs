//! The clients that are connected, by their ids. No I/O, no clock.
//!
//! A session begins with a client's first call. It ends when the client says so, falls silent, or
//! has no connection left.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use kerolox_broker::Name;
use kerolox_broker::clients::check_client_id;
use kerolox_grpc::schema::Code;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::forward::Presence;
use super::refusal::{Fault, refuse};
use super::renewals::Renewals;
use super::telemetry::Outbox;

/// What SDKs have, until their settings say otherwise.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Session {
    pub id: Name,
    /// No other user may call under its id.
    user: Option<Name>,
    /// Its id among the broker's links.
    pub link: u64,
    pub address: SocketAddr,
    pub language: &'static str,
    pub ended: CancellationToken,
    pub request_timeout: Mutex<Duration>,
    /// Into its newest telemetry stream.
    pub outbox: Mutex<Option<Outbox>>,
    pub renewals: Mutex<Renewals>,
    pub presence: Presence,
}

pub(super) struct Caller<'a> {
    pub id: &'a str,
    pub user: Option<&'a Name>,
    pub connection: u64,
    pub address: SocketAddr,
}

pub(super) struct Sessions {
    table: Mutex<Table>,
    limit: usize,
    stopping: CancellationToken,
}

#[derive(Default)]
struct Table {
    by_id: HashMap<Name, Entry>,
    by_connection: BTreeSet<(u64, Name)>,
}

struct Entry {
    session: Arc<Session>,
    connections: BTreeSet<u64>,
    heard_at: Instant,
}

impl Sessions {
    pub fn new(limit: usize, stopping: CancellationToken) -> Self {
        Self { table: Mutex::default(), limit, stopping }
    }

    /// Finds a caller's session, or begins it.
    pub fn hear(
        &self,
        caller: &Caller<'_>,
        language: impl FnOnce() -> &'static str,
        now: Instant,
    ) -> Result<Arc<Session>, Fault> {
        let (&Caller { id, user, connection, address }, table) = (caller, &mut *self.table.lock());
        let known = table.by_id.get_mut(id);
        if known.as_ref().is_some_and(|entry| entry.session.user.as_ref() != user) {
            let remark = format_args!("another user's client has the id {id:?}; choose another");
            return refuse(Code::Unauthorized, remark);
        }
        if let Some(entry) = known.filter(|entry| entry.connections.contains(&connection)) {
            entry.heard_at = now;
            return Ok(entry.session.clone());
        }
        check_client_id(id)?;
        if table.by_connection.len() >= self.limit {
            let remark = format_args!(
                "the broker has reached its limit of {} gRPC clients; stop some, or add a broker",
                self.limit
            );
            return refuse(Code::TooManyRequests, remark);
        }
        let entry = table.by_id.entry(id.into()).or_insert_with_key(|id| Entry {
            session: self.begin(id.clone(), user.cloned(), address, language()),
            connections: BTreeSet::new(),
            heard_at: now,
        });
        entry.heard_at = now;
        entry.connections.insert(connection);
        table.by_connection.insert((connection, entry.session.id.clone()));
        Ok(entry.session.clone())
    }

    fn begin(
        &self,
        id: Name,
        user: Option<Name>,
        address: SocketAddr,
        language: &'static str,
    ) -> Arc<Session> {
        // Remoting connections count up from 1.
        static NEXT_LINK: AtomicU64 = AtomicU64::new(1 << 63);
        Arc::new(Session {
            id,
            user,
            link: NEXT_LINK.fetch_add(1, Ordering::Relaxed),
            address,
            language,
            ended: self.stopping.child_token(),
            request_timeout: REQUEST_TIMEOUT.into(),
            outbox: Mutex::default(),
            renewals: Mutex::default(),
            presence: Presence::default(),
        })
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.table.lock().by_id.values().map(|entry| entry.session.clone()).collect()
    }

    /// This and the next give the sessions that are over, for the caller to end.
    pub fn take(&self, id: &str) -> Option<Arc<Session>> {
        self.table.lock().remove(id)
    }

    pub fn take_silent(&self, now: Instant, silence: Duration) -> Vec<Arc<Session>> {
        let table = &mut *self.table.lock();
        let silent = table.by_id.iter().filter(|(_, entry)| now - entry.heard_at > silence);
        let ids: Vec<_> = silent.map(|(id, _)| id.clone()).collect();
        ids.iter().filter_map(|id| table.remove(id)).collect()
    }

    /// Gives the sessions that used a connection, each with whether it is now over.
    pub fn disconnect(&self, connection: u64) -> Vec<(Arc<Session>, bool)> {
        let table = &mut *self.table.lock();
        let range = (connection, Name::default())..(connection + 1, Name::default());
        let ids: Vec<_> = table.by_connection.extract_if(range, |_| true).collect();
        let leave = |(_, id): (u64, Name)| {
            let entry = table.by_id.get_mut(&id)?;
            entry.connections.remove(&connection);
            match entry.connections.is_empty() {
                true => Some((table.remove(&id)?, true)),
                false => Some((entry.session.clone(), false)),
            }
        };
        ids.into_iter().filter_map(leave).collect()
    }
}

impl Table {
    fn remove(&mut self, id: &str) -> Option<Arc<Session>> {
        let Entry { session, connections, .. } = self.by_id.remove(id)?;
        for connection in connections {
            self.by_connection.remove(&(connection, session.id.clone()));
        }
        Some(session)
    }
}
