//! Name servers and brokers as processes of their own.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::{Stage, fail_over};
use crate::cluster::audit;
use crate::cluster::program::Library::{self, Go, Java5, Rust};
use crate::interop::client::QUICK_JIT;
use crate::server::group::{Group, NodeId};
use crate::server::{Java, NameServer, Spec};
use crate::{wait, wire};

/// Two name servers are lost in turn, as clients keep to whichever they chose. Each time a broker
/// name is added, which they can learn of only from the other. No send may fail.
pub fn scale_out(stage: &mut Stage) -> Result<String> {
    let spec = Spec::Kerolox(stage.settings.kerolox.clone());
    let mut name_servers = [NameServer::start(spec.clone())?, NameServer::start(spec)?];
    stage.settings.name_servers = name_servers.iter().map(NameServer::address).collect();
    let mut brokers = vec![stage.plain()?];
    await_known(&name_servers, &brokers)?;
    let load = stage.load(&brokers[0], &Library::ALL)?;
    let began = Instant::now();
    for (lost, name) in ["broker-b", "broker-c"].into_iter().enumerate() {
        name_servers[lost].kill();
        stage.settings.name = name;
        brokers.push(stage.plain()?);
        load.await_traffic_to(name)?;
        name_servers[lost].start_again()?;
        await_known(&name_servers, &brokers)?;
    }
    let addresses = Vec::from_iter(brokers.iter().map(|one| (one.settings.name, one.broker(1))));
    audit::settle(&load, &addresses)?;
    audit::expect_none(load.history(|history| history.failures_since(began)))?;
    load.dismiss();
    name_servers.into_iter().try_for_each(NameServer::finish)?;
    brokers.into_iter().try_for_each(Group::finish)?;
    Ok(load.history(audit::summary))
}

pub fn await_known(name_servers: &[NameServer], brokers: &[Group]) -> Result<()> {
    wait::until("every name server knows every broker", || {
        brokers.iter().try_for_each(|broker| {
            let master = |one: &NameServer| wire::master(one.address(), broker.settings.name);
            name_servers.iter().try_for_each(|one| master(one).map(drop))
        })
    })
}

/// Three `kerolox broker` nodes register with Apache RocketMQ's name server, through a death and
/// through a pause, after which the old leader's registration is still there to be overruled.
pub fn java_name_server(stage: &mut Stage) -> Result<String> {
    let mut java = Java::new(Java::REFERENCE);
    java.jvm_options.push(QUICK_JIT.into());
    let name_server = NameServer::start(Spec::Java(java))?;
    stage.settings.name_servers = vec![name_server.address()];
    let mut group = stage.group()?;
    let load = stage.load(&group, &[Java5, Go, Rust])?;
    stage.amid_sends(&load);
    fail_over(&mut group)?;
    load.await_progress()?;

    let old = group.await_whole()?;
    group.pause(old)?;
    group.await_leader()?;
    group.resume(old)?;
    wait::until("the route has the leader as 0, and followers under their ids", || {
        let (leader, nodes) = (group.leader()?, wire::nodes(name_server.address(), "broker-a")?);
        let entry =
            |id: NodeId| (if id == leader { 0 } else { id.into() }, group.broker(id).to_string());
        ensure!(nodes == group.members().into_iter().map(entry).collect(), "it has {nodes:?}");
        Ok(())
    })?;
    load.await_progress()?;
    let summary = audit::finish(load, group)?;
    name_server.finish()?;
    Ok(summary)
}
