//! An operator's questions about a whole broker: its traffic (315), the groups of a topic (300),
//! the progress of all groups (317), its producers (328) and a queue's index (321).

use std::collections::{BTreeMap, BTreeSet};

use kerolox_message::{Position, QueueOffset, Timestamp};
use serde::{Deserialize, Serialize};

use super::admin::Progress;
use super::group::Subscription;
use crate::Language;
use crate::header::header;

header! {
    GetTraffic {
        /// Such as `TOPIC_PUT_NUMS`.
        counter: String = "statsName",
        /// A topic, `topic@group`, or the cluster's name.
        key: String = "statsKey",
    }

    GetAllProgress {
        only_ordered_topics: Option<bool> = "isOrder",
    }

    GetIndex {
        topic: String = "topic",
        queue: u32 = "queueId",
        first: QueueOffset = "index",
        count: u32 = "count",
        group: Option<String> = "consumerGroup",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    #[serde(rename = "statsMinute")]
    pub minute: Amount,
    #[serde(rename = "statsHour")]
    pub hour: Amount,
    #[serde(rename = "statsDay")]
    pub day: Amount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Amount {
    pub sum: u64,
    #[serde(rename = "tps")]
    pub per_second: f64,
    #[serde(rename = "avgpt")]
    pub per_message: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupList {
    #[serde(rename = "groupList")]
    pub groups: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AllProgress {
    pub broker_addr: String,
    /// Each map has one group.
    #[serde(rename = "consumeStatsList")]
    pub groups: Vec<BTreeMap<String, Vec<Progress>>>,
    pub total_diff: u64,
    pub total_inflight_diff: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct AllProducers {
    #[serde(rename = "data")]
    pub groups: BTreeMap<String, Vec<Producer>>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Producer {
    pub client_id: String,
    #[serde(rename = "remoteIP")]
    pub address: String,
    pub language: Language,
    pub version: i32,
    #[serde(rename = "lastUpdateTimestamp")]
    pub heard_at: Timestamp,
}

#[derive(Clone, Debug, Serialize)]
pub struct Index {
    #[serde(rename = "minQueueIndex")]
    pub min: QueueOffset,
    #[serde(rename = "maxQueueIndex")]
    pub max: QueueOffset,
    #[serde(rename = "queueData")]
    pub entries: Vec<IndexEntry>,
    #[serde(rename = "subscriptionData", skip_serializing_if = "Option::is_none")]
    pub subscription: Option<Subscription>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct IndexEntry {
    #[serde(rename = "physicOffset")]
    pub position: Position,
    #[serde(rename = "physicSize")]
    pub size: u32,
    #[serde(rename = "tagsCode")]
    pub tag_hash: u32,
}
