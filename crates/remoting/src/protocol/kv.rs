//! A name server's key-value configuration: put (100), get (101), delete (102) and list (219).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::header::header;

/// The namespace that gives, by topic, the fixed order of its queues.
pub const ORDERED_TOPICS: &str = "ORDER_TOPIC_CONFIG";

header! {
    PutKv {
        namespace: String = "namespace",
        key: String = "key",
        value: String = "value",
    }

    /// The header of 101 and 102.
    AboutKey {
        namespace: String = "namespace",
        key: String = "key",
    }

    KvValue {
        value: String = "value",
    }

    ListKv {
        namespace: String = "namespace",
    }
}

/// One namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KvTable {
    pub table: BTreeMap<String, String>,
}
