//! The brokers that the name servers know, and asking all of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use kerolox_broker::search::{self, Search};
use kerolox_client::{Client, Error, Wire};
use kerolox_message::name;
use kerolox_remoting::protocol::admin::{
    GroupConfig, GroupTable, PutTopic, TopicConfig, TopicTable,
};
use kerolox_remoting::protocol::route::{BrokerData, ClusterInfo, MASTER_ID};
use kerolox_remoting::protocol::survey::{Narrow, Narrowed};
use kerolox_remoting::{Frame, request, status};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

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

/// One page of the topics or groups that a search finds.
pub struct Listing<T> {
    pub found: BTreeMap<String, PerBroker<T>>,
    /// Of all pages, on the broker that has the most.
    pub total: u64,
    /// What the next page comes after, if there is one.
    pub next: Option<String>,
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
        let address = leader(found).context("it has no leader; start more of its nodes")?;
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

    /// Every topic's settings, by its name.
    pub async fn topics(&self) -> BTreeMap<String, PerBroker<TopicConfig>> {
        self.list(
            Frame::new(request::ALL_TOPICS),
            ["topicSeq", "maxTopicNum", "totalTopicNum"],
            |page| Ok(page.json::<TopicTable>()?.topics),
        )
        .await
    }

    /// Every group's settings. Asking a broker for one group would make it.
    pub async fn groups(&self) -> BTreeMap<String, PerBroker<GroupConfig>> {
        self.list_groups(Frame::new(request::ALL_GROUPS)).await
    }

    /// Takes no permission on other groups. Apache RocketMQ answers with all of them.
    pub async fn find_group(&self, group: &str) -> PerBroker<GroupConfig> {
        let mut request = Frame::new(request::ALL_GROUPS);
        request.fields.push("onlyGroup", group);
        self.list_groups(request).await.remove(group).unwrap_or_default()
    }

    async fn list_groups(&self, request: Frame) -> BTreeMap<String, PerBroker<GroupConfig>> {
        self.list(request, ["groupSeq", "maxGroupNum", "totalGroupNum"], |page| {
            Ok(page.json::<GroupTable>()?.groups)
        })
        .await
    }

    async fn list<T>(
        &self,
        request: Frame,
        [first_key, count_key, total_key]: [&str; 3],
        read: impl Fn(&Frame) -> Result<BTreeMap<String, T>>,
    ) -> BTreeMap<String, PerBroker<T>> {
        let all_pages = async |broker: &str| {
            let (mut all, mut version) = (BTreeMap::new(), None);
            loop {
                let (mut request, before) = (request.clone(), all.len());
                request.fields.put(first_key, &(before as u64));
                request.fields.put(count_key, &2000);
                // Without the version of the last page, Apache RocketMQ gives the first again.
                request.fields.put("dataVersion", &version);
                let page = self.ask(broker, request).await?;
                all.append(&mut read(&page)?);
                let total: Option<u64> = page.fields.parse(total_key)?;
                if total.is_none_or(|total| all.len() as u64 >= total) {
                    return Ok(all);
                }
                ensure!(all.len() > before, "its list changed while it was read; try again");
                version = Some(page.json::<serde_json::Value>()?["dataVersion"].to_string());
            }
        };
        let mut by_name = BTreeMap::<String, PerBroker<T>>::new();
        for (broker, all) in self.gather_with(all_pages).await {
            for (name, config) in all {
                by_name.entry(name).or_default().insert(broker.clone(), config);
            }
        }
        by_name
    }

    /// A group's full name, and its settings. Fails if no broker has it.
    pub async fn group(&self, group: &str) -> Result<(String, PerBroker<GroupConfig>)> {
        let group = self.wire.qualify(group);
        let configs = self.find_group(&group).await;
        match configs.is_empty() {
            true => Err(missing("group", &group, self.groups().await.keys())),
            false => Ok((group, configs)),
        }
    }

    pub async fn search_topics(&self, search: &Search) -> Listing<TopicConfig> {
        self.search(request::ALL_TOPICS, search, |page| Ok(page.json::<TopicTable>()?.topics)).await
    }

    pub async fn search_groups(&self, search: &Search) -> Listing<GroupConfig> {
        self.search(request::ALL_GROUPS, search, |page| Ok(page.json::<GroupTable>()?.groups)).await
    }

    async fn search<T>(
        &self,
        code: i32,
        Search { part, after, limit, with_system }: &Search,
        read: impl Fn(&Frame) -> Result<BTreeMap<String, T>>,
    ) -> Listing<T> {
        let request = Frame::new(code).with_header(&Narrow {
            limit: Some(*limit as u32 + 1),
            part: Some(part.clone()),
            after: Some(after.clone()),
            with_system: Some(*with_system),
        });
        let ask = async |broker: &str| {
            let answer = self.ask(broker, request.clone()).await?;
            let mut page = read(&answer)?;
            // Apache RocketMQ answers with all.
            page.retain(|name, _| {
                search::contains(name, part) && self.is_listed(name, *with_system)
            });
            Ok((answer.header::<Narrowed>()?.matches.unwrap_or(page.len() as u64), page))
        };
        let mut listing = Listing { found: BTreeMap::new(), total: 0, next: None };
        for (broker, (total, page)) in self.gather_with(ask).await {
            listing.total = listing.total.max(total);
            for (name, config) in page.into_iter().filter(|(name, _)| name > after) {
                listing.found.entry(name).or_default().insert(broker.clone(), config);
            }
        }
        if let Some(beyond) = listing.found.keys().nth(*limit).cloned() {
            listing.found.split_off(&beyond);
            listing.next = listing.found.keys().next_back().cloned();
        }
        listing
    }

    /// A topic's full name, and its settings. Fails if no broker has it.
    pub async fn topic(&self, topic: &str) -> Result<(String, PerBroker<TopicConfig>)> {
        let topic = self.wire.qualify(topic);
        let configs = self.find_topic(&topic).await;
        match configs.is_empty() {
            true => Err(missing("topic", &topic, self.topics().await.keys())),
            false => Ok((topic, configs)),
        }
    }

    pub async fn find_topic(&self, topic: &str) -> PerBroker<TopicConfig> {
        let find = async |broker: &str| {
            match self.ask(broker, about_topic(request::GET_TOPIC, topic)).await {
                // RocketMQ 4 only lists them all.
                Err(cause) if code_of(&cause) == Some(status::NOT_SUPPORTED) => {
                    let all = self.ask(broker, Frame::new(request::ALL_TOPICS)).await?;
                    Ok(all.json::<TopicTable>()?.topics.remove(topic))
                }
                answer => Ok(Some(answer?.json()?)),
            }
        };
        let found = self.gather_with(find).await.into_iter();
        found.filter_map(|(broker, config)| Some((broker, config?))).collect()
    }

    /// Whether a topic or a group belongs in a list: it is in the namespace, and an application's.
    pub fn is_listed(&self, name: &str, with_system: bool) -> bool {
        let is_built_in = |broker: &BrokerData| {
            let cluster = name.strip_suffix("_REPLY_TOPIC").unwrap_or(name);
            name == broker.broker_name || cluster == broker.cluster
        };
        let is_system = name::is_plumbing(name) || self.brokers.values().any(is_built_in);
        self.wire.qualify(name) == name && (with_system || !is_system)
    }

    /// Deletes a topic from the brokers, and then from the routes.
    pub async fn delete_topic(&self, topic: &str) -> Result<()> {
        self.change_all(about_topic(request::DELETE_TOPIC, topic)).await?;
        let mut request = about_topic(request::DELETE_ROUTE, topic);
        request.fields.put("clusterName", &self.name);
        for (address, answer) in ask_all(&self.wire, self.wire.name_servers(), request).await {
            // Kerolox's brokers withdraw the route themselves, and a name server may not know the user.
            let route = self.wire.ask_name_server(&address, about_topic(request::ROUTE, topic));
            if answer.is_err()
                && matches!(route.await, Err(Error::Refused { code: status::NO_TOPIC, .. }))
            {
                continue;
            }
            answer.with_context(|| {
                format!("{topic} is deleted, but {address} still has its route")
            })?;
        }
        Ok(())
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

/// `old` are the attributes that the broker has for it.
pub fn put_topic(new: &TopicConfig, old: &BTreeMap<String, String>) -> Frame {
    let added = new.attributes.iter().filter(|&(key, it)| old.get(key) != Some(it));
    let removed = old.keys().filter(|key| !new.attributes.contains_key(*key));
    let changes = added.map(|(key, value)| format!("+{key}={value}"));
    let changes = Vec::from_iter(changes.chain(removed.map(|key| format!("-{key}"))));
    Frame::new(request::PUT_TOPIC).with_header(&PutTopic {
        topic: new.topic_name.clone(),
        template: Some(name::TEMPLATE_TOPIC.into()),
        read_queues: new.read_queues,
        write_queues: new.write_queues,
        permission: new.permission,
        filter_type: Some("SINGLE_TAG".into()),
        sys_flag: Some(new.topic_sys_flag),
        ordered: Some(new.order),
        attributes: Some(changes.join(",")),
    })
}

pub fn put_group(mut config: GroupConfig) -> Frame {
    // In a request, attributes are changes.
    config.attributes =
        config.attributes.into_iter().map(|(key, it)| (format!("+{key}"), it)).collect();
    Frame::new(request::PUT_GROUP).with_json(&config)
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

fn missing<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> anyhow::Error {
    match kerolox_doctor::near_miss(name, known.map(String::as_str)) {
        Some(near) => anyhow!("there is no {kind} {name:?}; did you mean {near:?}?"),
        None => anyhow!("there is no {kind} {name:?}; `kerolox {kind} list` shows those there are"),
    }
}

/// Runs `work` for several items at once, and gives the results in their order.
pub async fn each<I, T>(items: impl IntoIterator<Item = I>, work: impl AsyncFn(I) -> T) -> Vec<T> {
    stream::iter(items).map(|item| work(item)).buffered(CONCURRENCY).collect().await
}

/// The distinct values, in order.
pub fn distinct<T: ToString>(values: impl IntoIterator<Item = T>) -> Vec<String> {
    BTreeSet::from_iter(values.into_iter().map(|value| value.to_string())).into_iter().collect()
}
