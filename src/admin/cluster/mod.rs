//! The brokers that the name servers know, and asking all of them.

mod catalog;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use kerolox_client::{Client, Error, Wire};
use kerolox_remoting::protocol::route::{BrokerData, ClusterInfo, MASTER_ID};
use kerolox_remoting::{Frame, request, status};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

pub use catalog::{put_group, put_topic};

/// How many topics or groups are asked about at once.
const CONCURRENCY: usize = 16;

/// Something of each broker that has it, by broker name.
pub type PerBroker<T> = BTreeMap<String, T>;

pub struct Cluster {
    pub client: Client,
    pub wire: Wire,
    /// What each name server knows, by its address.
    pub name_servers: BTreeMap<String, Result<ClusterInfo, String>>,
    pub brokers: PerBroker<BrokerData>,
    pub name: Option<String>,
    /// A broker that has failed once is not asked again.
    failures: Mutex<PerBroker<String>>,
    /// The first thing that each has not allowed. It may well allow others.
    denials: Mutex<PerBroker<String>>,
}

#[derive(Debug)]
pub struct NoLeader;

impl fmt::Display for NoLeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it has no leader; start more of its nodes")
    }
}

impl Cluster {
    pub async fn find(client: Client, name: Option<&str>) -> Result<Self> {
        let wire = Wire::of(&client);
        let (mut name_servers, mut brokers) = (BTreeMap::new(), PerBroker::<BrokerData>::new());
        for (address, answer) in
            ask_all(&wire, wire.name_servers(), Frame::new(request::CLUSTER_INFO)).await
        {
            let info = answer.map_err(anyhow::Error::from).and_then(|it| Ok(it.json()?));
            let info: Result<ClusterInfo, _> = info.map_err(|cause| cause.to_string());
            for (broker_name, broker) in info.iter().flat_map(|info| &info.brokers) {
                let is_wanted = name.is_none_or(|name| name == broker.cluster);
                if is_wanted && brokers.get(broker_name).and_then(leader).is_none() {
                    brokers.insert(broker_name.clone(), broker.clone());
                }
            }
            name_servers.insert(address, info);
        }
        let (name, (failures, denials)) = (name.map(String::from), Default::default());
        let cluster = Self { client, wire, name_servers, brokers, name, failures, denials };
        let causes = cluster.name_server_failures();
        ensure!(causes.len() < cluster.name_servers.len(), "{}", causes.join("; "));
        Ok(cluster)
    }

    pub fn check_not_empty(&self) -> Result<()> {
        match (&self.name, self.brokers.is_empty()) {
            (_, false) => Ok(()),
            (Some(name), _) => bail!("cluster {name:?} has no broker; check its name"),
            (None, _) => bail!("the name servers know no broker; start one with their address"),
        }
    }

    /// Fails if a broker has been left out of an answer.
    pub fn check_complete(&self) -> Result<()> {
        let omissions = self.omissions();
        ensure!(omissions.is_empty(), "{}", omissions.join("; "));
        Ok(())
    }

    /// Why answers have lacked a broker's part.
    pub fn omissions(&self) -> Vec<String> {
        let (failures, denials) = (self.failures.lock(), self.denials.lock());
        let causes = failures.iter().chain(&*denials);
        causes.map(|(broker, cause)| format!("{broker} is left out: {cause}")).collect()
    }

    /// The first of those that was for want of a permission.
    pub fn denial(&self) -> Option<String> {
        self.denials.lock().values().next().cloned()
    }

    /// Whether a broker was left out because it turned this user away.
    pub fn has_denied(&self, broker: &str) -> bool {
        self.denials.lock().contains_key(broker)
    }

    pub async fn ask(&self, broker: &str, request: Frame) -> Result<Frame> {
        let found =
            self.brokers.get(broker).with_context(|| format!("no broker is named {broker:?}"))?;
        let address = leader(found).context(NoLeader)?;
        Ok(self.wire.ask_broker(address, request).await?)
    }

    /// The address and answer of each name server that is up.
    pub async fn ask_name_servers(&self, request: Frame) -> Vec<(String, Result<Frame, Error>)> {
        let up = self.name_servers.iter().filter(|(_, info)| info.is_ok());
        ask_all(&self.wire, up.map(|(address, _)| address.clone()).collect(), request).await
    }

    /// Why each of the others did not answer.
    pub fn name_server_failures(&self) -> Vec<String> {
        self.name_servers.values().filter_map(|info| info.as_ref().err().cloned()).collect()
    }

    /// Makes a change on each of `brokers`, unless one is known to be down. It is safe to repeat.
    pub async fn change(&self, requests: impl IntoIterator<Item = (&str, Frame)>) -> Result<()> {
        self.check_complete()?;
        let changes = requests.into_iter().map(async |(broker, request)| {
            self.ask(broker, request).await.with_context(|| format!("on {broker}"))
        });
        try_join_all(changes).await.map(drop)
    }

    pub async fn change_all(&self, request: Frame) -> Result<()> {
        self.change(self.brokers.keys().map(|broker| (broker.as_str(), request.clone()))).await
    }

    /// Asks every broker. One that says it has no such thing is left out, and so is one that fails.
    pub async fn gather<T: DeserializeOwned>(&self, request: Frame) -> PerBroker<T> {
        self.gather_with(async |broker| Ok(self.ask(broker, request.clone()).await?.json()?)).await
    }

    pub async fn gather_with<T>(&self, ask: impl AsyncFn(&str) -> Result<T>) -> PerBroker<T> {
        let well = self.brokers.keys().filter(|broker| !self.failures.lock().contains_key(*broker));
        let answers = join_all(well.map(async |broker| (broker.clone(), ask(broker).await))).await;
        let mut gathered = PerBroker::new();
        for (broker, answer) in answers {
            match answer {
                Ok(answer) => drop(gathered.insert(broker, answer)),
                Err(cause) if is_absence(&cause) => {}
                Err(cause) => match denial(&cause) {
                    Some(reason) => drop(self.denials.lock().entry(broker).or_insert(reason)),
                    None => drop(self.failures.lock().insert(broker, format!("{cause:#}"))),
                },
            }
        }
        gathered
    }
}

async fn ask_all(
    wire: &Wire,
    addresses: Vec<String>,
    request: Frame,
) -> Vec<(String, Result<Frame, Error>)> {
    let answers = addresses.iter().map(|address| wire.ask_name_server(address, request.clone()));
    let answers = join_all(answers).await;
    addresses.into_iter().zip(answers).collect()
}

fn leader(broker: &BrokerData) -> Option<&String> {
    broker.addresses.get(&MASTER_ID)
}

pub fn about_topic(code: i32, topic: &str) -> Frame {
    let mut request = Frame::new(code);
    request.fields.push("topic", topic);
    request
}

/// The code of a server's refusal.
pub fn code_of(cause: &anyhow::Error) -> Option<i32> {
    match cause.downcast_ref() {
        Some(Error::Refused { code, .. }) => Some(*code),
        Some(Error::NoPermission { .. }) => Some(status::NO_PERMISSION),
        _ => None,
    }
}

/// Why a request was not allowed, if that is how it failed.
pub fn denial(cause: &anyhow::Error) -> Option<String> {
    match cause.downcast_ref()? {
        Error::Stopped { reason, .. } => Some(reason.clone()),
        denied @ Error::NoPermission { .. } => Some(denied.to_string()),
        _ => None,
    }
}

fn is_absence(cause: &anyhow::Error) -> bool {
    matches!(code_of(cause), Some(status::NO_TOPIC | status::NO_GROUP | status::NOT_ONLINE))
}

/// Runs `work` for several items at once, and gives the results in their order.
pub async fn each<I, T>(items: impl IntoIterator<Item = I>, work: impl AsyncFn(I) -> T) -> Vec<T> {
    stream::iter(items).map(|item| work(item)).buffered(CONCURRENCY).collect().await
}

/// The distinct values, in order.
pub fn distinct<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
    BTreeSet::from_iter(values.into_iter().map(|value| value.to_string())).into_iter().collect()
}
