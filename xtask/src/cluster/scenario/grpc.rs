//! A stock gRPC SDK, which knows nothing of name servers or leaders.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::Stage;
use super::roles::await_known;
use crate::cluster::audit;
use crate::cluster::history::Kind;
use crate::cluster::load::QUEUES;
use crate::cluster::program::Library::JavaGrpc;
use crate::server::group::Group;
use crate::server::{NameServer, Spec};

/// The SDK is given one of two brokers, and the other is then retired under it. Both must get every
/// kind of message, and no send may fail.
pub fn several_brokers(stage: &mut Stage) -> Result<String> {
    let name_servers = [NameServer::start(Spec::Kerolox(stage.settings.kerolox.clone()))?];
    stage.settings.name_servers = vec![name_servers[0].address()];
    let first = stage.plain()?;
    stage.settings.name = "broker-b";
    let brokers = [first, stage.plain()?];
    await_known(&name_servers, &brokers)?;

    let began = Instant::now();
    let load = stage.load(&brokers[0], &[JavaGrpc])?;
    // The SDK takes the queues in turn, so each kind comes to each queue in this many rounds.
    for _ in 0..2 * QUEUES {
        load.await_progress()?;
    }
    brokers[0].administer(&["retire", "broker-b", "--yes", "--quiet-for=2s"])?;
    load.await_progress()?;
    let addresses = brokers.each_ref().map(|one| (one.settings.name, one.broker(1)));
    let stored = audit::settle(&load, &addresses)?;
    for (broker, _) in addresses {
        for kind in [Kind::Plain, Kind::Timer, Kind::Commit, Kind::CheckedCommit] {
            let mut here = stored.iter().filter(|one| one.place.broker == broker);
            ensure!(here.any(|one| one.body.starts_with(kind.name())), "{broker} has no {kind:?}");
        }
    }
    audit::expect_none(load.history(|history| history.failures_since(began)))?;
    load.dismiss();
    name_servers.into_iter().try_for_each(NameServer::finish)?;
    brokers.into_iter().try_for_each(Group::finish)?;
    Ok(load.history(audit::summary))
}
