//! What a name server tells clients: routes (105), the cluster (106) and lists of topics.

use std::collections::{BTreeMap, BTreeSet};

use kerolox_message::Permission;
use serde::{Deserialize, Serialize};

use crate::fastjson::bare_keys;
use crate::header::header;

/// The broker id of the one node of a broker name that takes writes.
pub const MASTER_ID: u64 = 0;

header! {
    GetRoute {
        topic: String = "topic",
        standard_json: Option<bool> = "acceptStandardJsonOnly",
    }

    GetClusterTopics {
        cluster: String = "cluster",
    }

    /// Takes a topic out of the routes of one cluster, or of all (216).
    DeleteRoute {
        topic: String = "topic",
        cluster: Option<String> = "clusterName",
    }

    /// Names the broker whose write permission is wiped (205) or added (327).
    AboutBroker {
        broker_name: String = "brokerName",
    }

    WritePermissionWiped {
        topics: u64 = "wipeTopicCount",
    }

    WritePermissionAdded {
        topics: u64 = "addTopicCount",
    }
}

/// Written by [`crate::fastjson`], the broker ids in it go unquoted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Route {
    #[serde(rename = "brokerDatas")]
    pub brokers: Vec<BrokerData>,
    /// `broker:queues;broker:queues`, for a topic whose queues keep a fixed order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_topic_conf: Option<String>,
    #[serde(rename = "queueDatas")]
    pub queues: Vec<QueueData>,
    /// Always empty, but Java 4.9 fails without it.
    pub filter_server_table: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerData {
    /// `host:port` by broker id.
    #[serde(rename = "brokerAddrs", with = "bare_keys")]
    pub addresses: BTreeMap<u64, String>,
    pub broker_name: String,
    pub cluster: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueData {
    pub broker_name: String,
    #[serde(rename = "perm")]
    pub permission: Permission,
    #[serde(rename = "readQueueNums")]
    pub read_queues: u32,
    pub topic_sys_flag: i32,
    #[serde(rename = "writeQueueNums")]
    pub write_queues: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterInfo {
    /// By broker name.
    #[serde(rename = "brokerAddrTable")]
    pub brokers: BTreeMap<String, BrokerData>,
    /// The broker names of each cluster.
    #[serde(rename = "clusterAddrTable")]
    pub clusters: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicList {
    #[serde(rename = "brokerAddr", skip_serializing_if = "Option::is_none")]
    pub broker_address: Option<String>,
    #[serde(rename = "topicList")]
    pub topics: BTreeSet<String>,
}
