//! A Java master and its slave, with a Kerolox name server between them.

use anyhow::{Result, ensure};
use kerolox_remoting::request::MAX_OFFSET;

use super::{Stage, small_java};
use crate::server::{Java, JavaBroker, NameServer, Spec};
use crate::{wait, wire};

const TOPIC: &str = "replicated";

/// The slave is told no address but the name server's. When the master dies, it is promoted.
pub fn run(stage: &Stage) -> Result<String> {
    let name_server = NameServer::start(Spec::Kerolox(stage.kerolox.clone()))?;
    let start = |conf| JavaBroker::start(small_java(Java::REFERENCE, conf), name_server.address());
    let await_route = |nodes: &[(u64, &JavaBroker)]| {
        let wanted = nodes.iter().map(|(id, broker)| (*id, broker.address().to_string())).collect();
        wait::until(&format!("the route has {wanted:?}"), || {
            let found = wire::nodes(name_server.address(), "broker-a")?;
            ensure!(found == wanted, "it has {found:?}");
            Ok(())
        })
    };

    let mut master = start(&[])?;
    wire::create_topic(master.address(), TOPIC, 1)?;
    wire::send(master.address(), TOPIC, "before")?;
    let mut slave = start(&["brokerId=1", "brokerRole=SLAVE", "slaveReadEnable=true"])?;
    await_route(&[(0, &master), (1, &slave)])?;
    // Messages come from the master's replication port, and topics from its main one.
    wait::until("the slave has the message and its topic", || {
        let end = wire::call(slave.address(), &wire::bound_request(MAX_OFFSET, TOPIC, 0))?;
        ensure!(wire::offset_in(&end)? == 1, "its queue is empty");
        wire::read_queue(slave.address(), TOPIC, 0, 0, |_| {})
    })?;

    master.kill();
    await_route(&[(1, &slave)])?;
    slave.stop()?;
    slave.java = small_java(Java::REFERENCE, &[]);
    slave.start_again()?;
    await_route(&[(0, &slave)])?;
    let route = wire::route(name_server.address(), TOPIC)?;
    ensure!(route.queues.iter().any(|queues| queues.permission.0 == 6), "it is not writable");
    ensure!(wire::send(slave.address(), TOPIC, "after")? == 1, "the first message is gone");

    [master, slave].into_iter().try_for_each(JavaBroker::finish)?;
    name_server.finish()?;
    Ok("the slave followed its master, and was promoted".into())
}
