//! What a broker tells a name server: register (103), unregister (104), "is my registration
//! current?" (322) and heartbeat (904).

use std::error::Error;
use std::io::{self, BufReader, Read};

use flate2::bufread::ZlibDecoder;
use kerolox_message::{Permission, body_crc};
use serde::{Deserialize, Serialize};

use super::admin::{TopicConfig, TopicTable};
use crate::header::header;
use crate::{Frame, Refusal, fastjson, status};

/// How much of a compressed body is inflated. A million topics take about 60 MiB.
const INFLATED_BYTES_MAX: u64 = 128 << 20;

/// The topics in one compressed body, each of which takes more memory than text.
const COMPRESSED_TOPICS_MAX: u32 = 2_000_000;

/// No JSON starts with this.
const ZLIB_FIRST_BYTE: u8 = 0x78;

header! {
    Register {
        cluster: String = "clusterName",
        broker_name: String = "brokerName",
        broker_id: u64 = "brokerId",
        address: String = "brokerAddr",
        /// Where a Java master's slaves fetch its log.
        replication_address: Option<String> = "haServerAddr",
        /// How long the broker may stay silent.
        silence_millis: Option<u64> = "heartbeatTimeoutMillis",
        /// A Java 5 broker says false even when it has compressed the body.
        compressed: Option<bool> = "compressed",
        /// Of the body as sent. Zero means that there is none.
        body_crc: Option<u32> = "bodyCrc32",
    }

    /// Tells a slave where its master is. The body is the ordered topics, as a `KvTable`.
    Registered {
        master_address: Option<String> = "masterAddr",
        replication_address: Option<String> = "haServerAddr",
    }

    /// Names one node of a broker: the header of 104, 322 and 904.
    AboutNode {
        cluster: String = "clusterName",
        broker_name: String = "brokerName",
        /// A Java name server needs it in 104 and 322.
        broker_id: Option<i64> = "brokerId",
        address: String = "brokerAddr",
    }

    /// The answer to 322. Both bodies are a `DataVersion`.
    VersionCompared {
        changed: bool = "changed",
    }
}

/// The body of 103, when it is not compressed. It may hold only some of the broker's topics.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RegisterBody {
    #[serde(rename = "topicConfigSerializeWrapper")]
    pub table: TopicTable,
}

impl Register {
    /// Checks and reads the body of `request`, whose header this is.
    pub fn topics(&self, request: &Frame) -> Result<TopicTable, Refusal> {
        if self.body_crc.is_some_and(|crc| crc != 0 && crc != body_crc(&request.body)) {
            let remark = "the registration does not match its CRC; send it again";
            return Err(Refusal::new(status::SYSTEM_ERROR, remark));
        }
        if request.body.is_empty() {
            Ok(TopicTable::default())
        } else if self.compressed == Some(true) || request.body[0] == ZLIB_FIRST_BYTE {
            inflate(&request.body).map_err(|cause| {
                let remark = format!("the compressed registration cannot be read: {cause}");
                Refusal::new(status::BAD_PARAMETER, remark)
            })
        } else {
            Ok(request.json::<RegisterBody>()?.table)
        }
    }
}

/// Reads zlib of `i32+data version | i32 count | i32+topic ...`. Filter servers and static topics
/// follow, and are skipped.
fn inflate(body: &[u8]) -> Result<TopicTable, Box<dyn Error>> {
    let mut input = BufReader::new(ZlibDecoder::new(body).take(INFLATED_BYTES_MAX));
    let data_version = fastjson::from_slice(read_text(&mut input)?.as_bytes())?;
    let count = read_u32(&mut input)?;
    if count > COMPRESSED_TOPICS_MAX {
        return Err(format!("it has over {COMPRESSED_TOPICS_MAX} topics; split it").into());
    }
    let topics = (1..=count).map(|number| {
        let topic = parse_topic(&read_text(&mut input)?);
        let topic = topic.ok_or_else(|| format!("topic {number} is malformed"))?;
        Ok((topic.topic_name.clone(), topic))
    });
    Ok(TopicTable { data_version, topics: topics.collect::<Result<_, Box<dyn Error>>>()? })
}

/// `name readQueues writeQueues permission filterType attributes`; a route needs the first four.
fn parse_topic(text: &str) -> Option<TopicConfig> {
    let mut words = text.split(' ');
    Some(TopicConfig {
        topic_name: words.next()?.into(),
        read_queues: words.next()?.parse().ok()?,
        write_queues: words.next()?.parse().ok()?,
        permission: Permission(words.next()?.parse().ok()?),
        ..TopicConfig::default()
    })
}

fn read_u32(input: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => ends_early(),
        _ => cause,
    })?;
    Ok(u32::from_be_bytes(bytes))
}

fn read_text(input: &mut impl Read) -> io::Result<String> {
    let length = read_u32(input)?;
    let mut text = String::new();
    input.take(length.into()).read_to_string(&mut text)?;
    if text.len() == length as usize { Ok(text) } else { Err(ends_early()) }
}

fn ends_early() -> io::Error {
    io::Error::other(format!("it ends early, or inflates to over {INFLATED_BYTES_MAX} bytes"))
}
