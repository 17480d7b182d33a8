//! The brokers that name servers remember, whether they are running or not.
//!
//! Each broker name is a key in one namespace of the key-value configuration. So it is on the name
//! server's disk and in no route, and Apache RocketMQ's name servers keep it as well as ours. A
//! broker writes its own key before it registers. Brokers of Apache RocketMQ and of Kerolox 0.1.0
//! write none, and are known only while they run.

use std::collections::BTreeMap;
use std::fmt;

use super::kv::{AboutKey, KvTable, ListKv, PutKv};
use super::route::{BrokerData, ClusterInfo, MASTER_ID};
use crate::{Frame, request, status};

pub const NAMESPACE: &str = "KEROLOX_BROKERS";

/// Of two states that name servers give for one broker, the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BrokerState {
    /// It is new, and may not have the cluster's groups and users yet.
    Joining,
    Member,
    /// It is no part of the cluster, and does not register.
    Retired,
}

impl BrokerState {
    fn word(self) -> &'static str {
        match self {
            Self::Joining => "joining",
            Self::Member => "member",
            Self::Retired => "retired",
        }
    }
}

/// The value of a key, written as in `member DefaultCluster`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownBroker {
    pub state: BrokerState,
    pub cluster: String,
}

impl KnownBroker {
    pub fn parse(text: &str) -> Option<Self> {
        let (word, cluster) = text.split_once(' ')?;
        let states = [BrokerState::Joining, BrokerState::Member, BrokerState::Retired];
        let state = states.into_iter().find(|state| state.word() == word)?;
        Some(Self { state, cluster: cluster.into() })
    }
}

impl fmt::Display for KnownBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.state.word(), self.cluster)
    }
}

pub fn list_request() -> Frame {
    Frame::new(request::LIST_KV).with_header(&ListKv { namespace: NAMESPACE.into() })
}

pub fn is_list_request(request: &Frame) -> bool {
    request.code == request::LIST_KV && request.fields.get("namespace") == Some(NAMESPACE)
}

pub fn put_request(broker_name: &str, cluster: &str, state: BrokerState) -> Frame {
    let value = KnownBroker { state, cluster: cluster.into() }.to_string();
    let header = PutKv { namespace: NAMESPACE.into(), key: broker_name.into(), value };
    Frame::new(request::PUT_KV).with_header(&header)
}

pub fn delete_request(broker_name: &str) -> Frame {
    let header = AboutKey { namespace: NAMESPACE.into(), key: broker_name.into() };
    Frame::new(request::DELETE_KV).with_header(&header)
}

/// Reads the answer to [`list_request`]. A name server that remembers no broker refuses that request.
pub fn read_list(answer: &Frame) -> KvTable {
    if answer.code != status::SUCCESS {
        return KvTable::default();
    }
    answer.json().unwrap_or_default()
}

/// What to tell an operator about a broker that is down.
pub fn down_remedy(broker_name: &str) -> String {
    format!("start it, or if it is gone for good, run `kerolox retire {broker_name} --accept-loss`")
}

/// What one or more name servers say about brokers. Both tables are by broker name.
#[derive(Clone, Debug, Default)]
pub struct BrokerList {
    registered: BTreeMap<String, BrokerData>,
    known: BTreeMap<String, KnownBroker>,
}

impl BrokerList {
    /// Adds one name server's answers to request 106 and to [`list_request`].
    pub fn add(&mut self, registered: &ClusterInfo, known: &KvTable) {
        for (name, broker) in &registered.brokers {
            if self.leader(name).is_none() {
                self.registered.insert(name.clone(), broker.clone());
            }
        }
        for (name, text) in &known.table {
            let Some(broker) = KnownBroker::parse(text) else { continue };
            if self.state(name) < Some(broker.state) {
                self.known.insert(name.clone(), broker);
            }
        }
    }

    pub fn known(&self, broker_name: &str) -> Option<&KnownBroker> {
        self.known.get(broker_name)
    }

    pub fn state(&self, broker_name: &str) -> Option<BrokerState> {
        self.known(broker_name).map(|broker| broker.state)
    }

    /// The address of its leader, if it has one.
    pub fn leader(&self, broker_name: &str) -> Option<&str> {
        self.registered.get(broker_name)?.addresses.get(&MASTER_ID).map(String::as_str)
    }

    /// The brokers of one cluster or of all, without the retired. One that is down has no address.
    pub fn brokers(&self, cluster: Option<&str>) -> BTreeMap<String, BrokerData> {
        let mut brokers = self.registered.clone();
        for (name, known) in &self.known {
            if known.state == BrokerState::Retired {
                brokers.remove(name);
            } else if !brokers.contains_key(name) {
                let down = BrokerData {
                    addresses: BTreeMap::new(),
                    broker_name: name.clone(),
                    cluster: known.cluster.clone(),
                };
                brokers.insert(name.clone(), down);
            }
        }
        brokers.retain(|_, broker| cluster.is_none_or(|cluster| cluster == broker.cluster));
        brokers
    }

    /// The remembered brokers of a cluster that a change would not reach now.
    pub fn without_leader(&self, cluster: &str) -> Vec<String> {
        let names = self.brokers(Some(cluster)).into_keys();
        names.filter(|name| self.known.contains_key(name) && self.leader(name).is_none()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(list: &mut BrokerList, running: &[&str], known: &[(&str, &str)]) {
        let mut info = ClusterInfo::default();
        for &name in running {
            let addresses = [(MASTER_ID, format!("{name}:1"))].into();
            let broker = BrokerData { addresses, broker_name: name.into(), cluster: "c".into() };
            info.brokers.insert(name.into(), broker);
        }
        let table = known.iter().map(|&(name, text)| (name.into(), text.into())).collect();
        list.add(&info, &KvTable { table });
    }

    #[test]
    fn a_broker_is_up_if_any_name_server_lists_it_and_retired_if_any_says_so() {
        let mut list = BrokerList::default();
        let members = [("a", "member c"), ("b", "member c"), ("old", "member c")];
        add(&mut list, &["a", "java", "old"], &members);
        assert_eq!(list.without_leader("c"), ["b"]);

        let others =
            [("old", "retired c"), ("new", "joining c"), ("far", "member d"), ("bad", "gone")];
        add(&mut list, &["b"], &others);
        assert_eq!(list.without_leader("c"), ["new"]);
        assert_eq!(
            Vec::from_iter(list.brokers(None).into_keys()),
            ["a", "b", "far", "java", "new"]
        );
    }
}
