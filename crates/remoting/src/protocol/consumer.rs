//! What an operator asks of a group, and a broker then of its running members: to reset offsets
//! (222, 220), to tell them (223, 221), to describe itself (307) and to consume one message (309).

use std::collections::BTreeMap;

use kerolox_message::{QueueOffset, Timestamp};
use serde::{Deserialize, Serialize};

use super::MessageQueue;
use super::group::Subscription;
use crate::fastjson::bare_keys;
use crate::header::header;

header! {
    /// From an operator. The answer has [`Offsets`] as its body.
    ResetOffsets {
        group: String = "group",
        topic: String = "topic",
        /// All, if none or negative.
        queue: Option<i32> = "queueId",
        /// With a queue, and unless it is -1, this counts instead of the time.
        offset: Option<i64> = "offset",
        /// A negative one stands for the queues' ends.
        timestamp: i64 = "timestamp",
        /// False moves a whole topic's offsets only backwards.
        is_forced: Option<bool> = "isForce",
    }

    /// Comes with [`Offsets`] as its body, and gets no answer.
    ResetConsumer {
        group: String = "group",
        topic: String = "topic",
        timestamp: Option<i64> = "timestamp",
        is_forced: Option<bool> = "isForce",
    }

    GetStatus {
        group: String = "group",
        topic: String = "topic",
        /// From an operator: the one client to ask.
        client_id: Option<String> = "clientAddr",
    }

    GetRunningInfo {
        group: String = "consumerGroup",
        client_id: String = "clientId",
        wants_stacks: Option<bool> = "jstackEnable",
    }

    /// On its way to the consumer, it has the message's record as its body.
    ConsumeDirectly {
        group: String = "consumerGroup",
        client_id: Option<String> = "clientId",
        offset_id: Option<String> = "msgId",
        broker_name: Option<String> = "brokerName",
        topic: Option<String> = "topic",
    }
}

/// The body of 220. Broadcast consumers keep their offsets in a file of the same shape.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offsets {
    #[serde(rename = "offsetTable", with = "bare_keys")]
    pub queues: BTreeMap<MessageQueue, QueueOffset>,
}

/// A consumer's answer to 221.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(rename = "messageQueueTable", with = "bare_keys")]
    pub queues: BTreeMap<MessageQueue, QueueOffset>,
}

/// The answer to 223.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupStatus {
    /// By client id.
    #[serde(rename = "consumerTable")]
    pub members: BTreeMap<String, MemberStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MemberStatus(#[serde(with = "bare_keys")] pub BTreeMap<MessageQueue, QueueOffset>);

/// The answer to 307.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunningInfo {
    #[serde(rename = "mqTable", with = "bare_keys")]
    pub queues: BTreeMap<MessageQueue, QueueInfo>,
    /// Java's tools need `PROP_CONSUME_TYPE` and `PROP_CONSUMER_START_TIMESTAMP` here.
    pub properties: BTreeMap<String, serde_json::Value>,
    /// By topic.
    #[serde(rename = "statusTable")]
    pub rates: BTreeMap<String, Rates>,
    #[serde(rename = "subscriptionSet")]
    pub subscriptions: Vec<Subscription>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueInfo {
    /// -1 while it is unknown.
    #[serde(rename = "commitOffset")]
    pub commit_offset: i64,
    #[serde(rename = "cachedMsgMinOffset")]
    pub first_held: QueueOffset,
    #[serde(rename = "cachedMsgMaxOffset")]
    pub last_held: QueueOffset,
    #[serde(rename = "cachedMsgCount")]
    pub held_messages: u32,
    #[serde(rename = "cachedMsgSizeInMiB")]
    pub held_mebibytes: u32,
    #[serde(rename = "locked")]
    pub is_locked: bool,
    #[serde(rename = "droped")]
    pub is_released: bool,
    #[serde(rename = "lastLockTimestamp")]
    pub locked_at: Timestamp,
    #[serde(rename = "lastPullTimestamp")]
    pub pulled_at: Timestamp,
    #[serde(rename = "lastConsumeTimestamp")]
    pub consumed_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rates {
    #[serde(rename = "pullRT")]
    pub pull_millis: f64,
    #[serde(rename = "pullTPS")]
    pub pulled_per_second: f64,
    #[serde(rename = "consumeRT")]
    pub consume_millis: f64,
    #[serde(rename = "consumeOKTPS")]
    pub consumed_per_second: f64,
    #[serde(rename = "consumeFailedTPS")]
    pub failed_per_second: f64,
    #[serde(rename = "consumeFailedMsgs")]
    pub failed: u64,
}

/// The answer to 309.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConsumedDirectly {
    #[serde(rename = "consumeResult")]
    pub result: DirectResult,
    #[serde(rename = "order")]
    pub is_ordered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
    #[serde(rename = "spentTimeMills")]
    pub spent_millis: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DirectResult {
    #[serde(rename = "CR_SUCCESS")]
    Success,
    #[serde(rename = "CR_LATER")]
    Later,
    #[serde(rename = "CR_ROLLBACK")]
    Rollback,
    #[serde(rename = "CR_COMMIT")]
    Commit,
    #[serde(rename = "CR_THROW_EXCEPTION")]
    Threw,
    #[default]
    #[serde(rename = "CR_RETURN_NULL")]
    Nothing,
}
