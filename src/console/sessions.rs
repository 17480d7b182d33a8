//! Who is logged in, and who has been guessing. Both tables are bounded. No I/O.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

pub const LIFETIME: Duration = Duration::from_hours(12);
const SESSIONS_MAX: usize = 1024;
const SESSIONS_OF_A_USER_MAX: usize = 32;

/// Wrong passwords from one address, after which it waits out the window.
const FAILURES_MAX: u32 = 10;
const WINDOW: Duration = Duration::from_mins(1);
const ADDRESSES_MAX: usize = 4096;

/// It keeps the password, since requests to brokers are signed with that. So each request is also
/// checked anew, and a new password or a disabled user ends the session.
struct Session {
    credentials: (String, String),
    began: Instant,
}

#[derive(Default)]
pub struct Sessions {
    by_token: HashMap<String, Session>,
    failures: HashMap<IpAddr, (Instant, u32)>,
}

impl Sessions {
    pub fn begin(&mut self, token: String, credentials: (String, String), now: Instant) {
        self.by_token.retain(|_, session| now - session.began < LIFETIME);
        self.make_room(SESSIONS_OF_A_USER_MAX, |session| session.credentials.0 == credentials.0);
        self.make_room(SESSIONS_MAX, |_| true);
        self.by_token.insert(token, Session { credentials, began: now });
    }

    fn make_room(&mut self, limit: usize, counts: impl Fn(&Session) -> bool) {
        let counted = || self.by_token.iter().filter(|(_, session)| counts(session));
        let oldest = counted().min_by_key(|(_, session)| session.began).map(|it| it.0.clone());
        if let Some(token) = oldest.filter(|_| counted().count() >= limit) {
            self.end(&token);
        }
    }

    pub fn find(&self, token: &str, now: Instant) -> Option<(String, String)> {
        let session = self.by_token.get(token).filter(|session| now - session.began < LIFETIME)?;
        Some(session.credentials.clone())
    }

    pub fn end(&mut self, token: &str) {
        self.by_token.remove(token);
    }

    pub fn may_try(&self, address: IpAddr, now: Instant) -> bool {
        let recent = self.failures.get(&address).filter(|(since, _)| now - *since < WINDOW);
        recent.is_none_or(|&(_, count)| count < FAILURES_MAX)
    }

    pub fn note_failure(&mut self, address: IpAddr, now: Instant) {
        self.failures.retain(|_, (since, _)| now - *since < WINDOW);
        if self.failures.len() < ADDRESSES_MAX || self.failures.contains_key(&address) {
            self.failures.entry(address).or_insert((now, 0)).1 += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sessions_end_in_time_and_one_user_pushes_out_only_its_own() {
        let (mut sessions, start) = (Sessions::default(), Instant::now());
        sessions.begin("ann's".into(), ("ann".into(), "a".into()), start);
        for second in 1..=2000 {
            let now = start + Duration::from_secs(second);
            sessions.begin(second.to_string(), ("bob".into(), "b".into()), now);
        }
        assert_eq!(sessions.by_token.len(), SESSIONS_OF_A_USER_MAX + 1);
        assert!(sessions.find("ann's", start + LIFETIME / 2).is_some());
        assert!(sessions.find("ann's", start + LIFETIME).is_none());
    }

    #[test]
    fn an_address_that_guesses_waits_for_a_minute() {
        let (mut sessions, now, address) =
            (Sessions::default(), Instant::now(), [10, 0, 0, 1].into());
        for _ in 0..FAILURES_MAX {
            assert!(sessions.may_try(address, now));
            sessions.note_failure(address, now);
        }
        assert!(!sessions.may_try(address, now) && sessions.may_try([10, 0, 0, 2].into(), now));
        assert!(sessions.may_try(address, now + WINDOW));
    }
}
