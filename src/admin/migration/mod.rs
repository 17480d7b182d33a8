//! Moving live between brokers under the same name servers, whether they are Apache RocketMQ's or
//! Kerolox's: [`copy`] readies the new ones, and [`drain`] says what the old ones still have.

mod access;
pub mod copy;
pub mod drain;

use anyhow::{Context, Result, ensure};
use kerolox_remoting::protocol::admin::{GetProgress, Progress};
use kerolox_remoting::{Frame, request};

use super::cluster::Cluster;
use super::vitals::Vitals;

/// Every Java broker makes these groups for itself.
const JAVA_GROUPS: [&str; 6] = [
    "CID_ONS-HTTP-PROXY",
    "CID_ONSAPI_OWNER",
    "CID_ONSAPI_PERMISSION",
    "CID_ONSAPI_PULL",
    "FILTERSRV_CONSUMER",
    "SELF_TEST_C_GROUP",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Make {
    Java4,
    Java5,
    Kerolox,
}

/// One broker name, on either side of a move.
struct Broker<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    vitals: Vitals,
    make: Make,
}

impl<'a> Broker<'a> {
    async fn find(cluster: &'a Cluster, name: &'a str) -> Result<Self> {
        // The rest of a broker would be left behind in silence.
        ensure!(cluster.wire.qualify("x") == "x", "a broker moves whole; leave out --namespace");
        ensure!(
            cluster.brokers.contains_key(name),
            "no broker is named {name:?}; the name servers know {}",
            super::cluster::distinct(cluster.brokers.keys()).join(", ")
        );
        let vitals = Vitals::ask(async |request| cluster.ask(name, request).await).await;
        let vitals = vitals.with_context(|| format!("on {name}"))?;
        let has = |key| vitals.get::<String>(key).is_some();
        let make = match (has("keroloxVersion"), has("timerWheelEnable")) {
            (true, _) => Make::Kerolox,
            (false, true) => Make::Java5,
            (false, false) => Make::Java4,
        };
        Ok(Self { cluster, name, vitals, make })
    }

    async fn ask(&self, request: Frame) -> Result<Frame> {
        self.cluster.ask(self.name, request).await.with_context(|| format!("on {}", self.name))
    }

    fn is_on(&self, setting: &str) -> bool {
        self.vitals.get::<String>(setting).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }

    /// In all topics that the group has an offset in.
    async fn progress(&self, group: &str) -> Result<Progress> {
        let header = GetProgress { group: group.into(), topic: None, topics: None };
        Ok(self.ask(Frame::new(request::PROGRESS).with_header(&header)).await?.json()?)
    }
}

/// Whether a topic or a group is an application's own.
fn is_applications(cluster: &Cluster, name: &str) -> bool {
    cluster.is_listed(name, false) && !JAVA_GROUPS.contains(&name)
}
