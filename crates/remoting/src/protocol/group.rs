//! Heartbeats (34, 35), member lists (38, 40), queue locks (41, 42) and filter checks (46).
//!
//! Clients disagree on these bodies: C++ writes enums as ordinals and numbers as text, and Go
//! writes `null` for empty sets and `UNKNOWN` for an enum. All of those are read.

use std::fmt;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::MessageQueue;
use crate::header::header;

header! {
    /// Names a consumer group: the header of 38, 40 and 203.
    AboutGroup {
        group: String = "consumerGroup",
    }

    Unregister {
        client_id: String = "clientID",
        producer_group: Option<String> = "producerGroup",
        consumer_group: Option<String> = "consumerGroup",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(rename = "producerDataSet", default, deserialize_with = "or_default")]
    pub producers: Vec<Producer>,
    #[serde(rename = "consumerDataSet", default, deserialize_with = "or_default")]
    pub consumers: Vec<Consumer>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    #[serde(rename = "groupName")]
    pub group: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Consumer {
    #[serde(rename = "groupName")]
    pub group: String,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub consume_from_where: StartFrom,
    #[serde(rename = "subscriptionDataSet", deserialize_with = "or_default")]
    pub subscriptions: Vec<Subscription>,
}

/// Clients also send the tags and their hashes as sets. They are ignored: `expression` says it all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscription {
    pub topic: String,
    #[serde(rename = "subString", deserialize_with = "or_default")]
    pub expression: String,
    /// `TAG`, which empty also means, or `SQL92`.
    #[serde(rename = "expressionType", deserialize_with = "or_default")]
    pub expression_type: String,
    #[serde(rename = "subVersion", deserialize_with = "number_or_text")]
    pub version: i64,
    /// The Java broker filters by these two, so a client must fill them in.
    #[serde(rename = "tagsSet", skip_deserializing)]
    pub tags: Vec<String>,
    #[serde(rename = "codeSet", skip_deserializing)]
    pub tag_hashes: Vec<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members<Id = String> {
    #[serde(rename = "consumerIdList")]
    pub client_ids: Vec<Id>,
}

/// The body of both lock and unlock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockQueues {
    #[serde(rename = "consumerGroup")]
    pub group: String,
    #[serde(rename = "clientId")]
    pub client_id: String,
    #[serde(rename = "mqSet", default, deserialize_with = "or_default")]
    pub queues: Vec<MessageQueue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockedQueues {
    #[serde(rename = "lockOKMQSet", default)]
    pub queues: Vec<MessageQueue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CheckFilter {
    pub client_id: String,
    pub group: String,
    #[serde(rename = "subscriptionData")]
    pub subscription: Subscription,
}

/// Not `untagged`, which would build a tree of whatever came in its place before refusing that.
enum Scalar {
    Number(i64),
    Text(String),
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a whole number")
    }

    fn visit_i64<E>(self, number: i64) -> Result<Scalar, E> {
        Ok(Scalar::Number(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Scalar, E> {
        number.try_into().map(Scalar::Number).map_err(E::custom)
    }

    fn visit_str<E>(self, text: &str) -> Result<Scalar, E> {
        Ok(Scalar::Text(text.into()))
    }
}

pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn number_or_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    match Scalar::deserialize(deserializer)? {
        Scalar::Number(number) => Ok(number),
        Scalar::Text(text) => text.parse().map_err(de::Error::custom),
    }
}

/// Declares a Java enum. It is written by name, and read by name or ordinal, or else as the default.
macro_rules! java_enum {
    ($name:ident { $($(#[$meta:meta])* $variant:ident = $ordinal:literal $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name { $($(#[$meta])* $variant,)* }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(match self { $(Self::$variant => $text,)* })
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Ok(match Option::<Scalar>::deserialize(deserializer)? {
                    $(Some(Scalar::Number($ordinal)) => Self::$variant,)*
                    $(Some(Scalar::Text(text)) if text.eq_ignore_ascii_case($text) => Self::$variant,)*
                    _ => Self::default(),
                })
            }
        }
    };
}

java_enum!(ConsumeType {
    Pull = 0 "CONSUME_ACTIVELY",
    #[default]
    Push = 1 "CONSUME_PASSIVELY",
    Pop = 2 "CONSUME_POP",
});

java_enum!(MessageModel {
    Broadcast = 0 "BROADCASTING",
    #[default]
    Clustering = 1 "CLUSTERING",
});

java_enum!(StartFrom {
    #[default]
    Last = 0 "CONSUME_FROM_LAST_OFFSET",
    First = 4 "CONSUME_FROM_FIRST_OFFSET",
    Time = 5 "CONSUME_FROM_TIMESTAMP",
});
