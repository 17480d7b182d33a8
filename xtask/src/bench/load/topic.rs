//! The topic that the load goes to: making it, and asking how much it holds.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use kerolox_message::{Permission, name};
use kerolox_remoting::protocol::admin::PutTopic;
use kerolox_remoting::protocol::offset::{AboutQueue, Offset};
use kerolox_remoting::{Frame, request};

use super::link::Link;
use super::{Shape, TOPIC};

pub fn create_topic(broker: SocketAddr, shape: Shape) -> Result<()> {
    let request = Frame::new(request::PUT_TOPIC).with_header(&PutTopic {
        topic: TOPIC.into(),
        template: Some(name::TEMPLATE_TOPIC.into()),
        read_queues: shape.queues,
        write_queues: shape.queues,
        permission: Permission::READ_WRITE,
        filter_type: Some("SINGLE_TAG".into()),
        sys_flag: Some(0),
        ordered: Some(false),
        attributes: None,
    });
    Link::connect(broker)?.call(&request).context("creating the topic")?;
    Ok(())
}

/// The sum of its queues' maximum offsets.
pub fn count_stored(broker: SocketAddr, shape: Shape) -> Result<u64> {
    let mut link = Link::connect(broker)?;
    let mut stored = 0;
    for queue in 0..shape.queues {
        let header = AboutQueue { topic: TOPIC.into(), queue };
        let answer = link.call(&Frame::new(request::MAX_OFFSET).with_header(&header))?;
        stored += u64::try_from(answer.header::<Offset>()?.offset)?;
    }
    Ok(stored)
}
