//! Recent routes, so that a send does not wait for a name server.
//!
//! A route is fetched again in the background once it is a second old. While no name server
//! answers, the last one goes on being used.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kerolox_remoting::protocol::route::Route;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::grpc::Directory;

const REFRESH_AFTER: Duration = Duration::from_secs(1);

/// A call waits for a new route in place of one that is older. SDKs send a heartbeat every 10 s.
const AGE_MAX: Duration = Duration::from_secs(15);

const TOPICS_MAX: usize = 10_000;

pub(in crate::grpc) struct RouteCache {
    directory: Arc<dyn Directory>,
    cluster_name: String,
    broker_name: String,
    entries: Mutex<HashMap<String, Entry>>,
}

struct Entry {
    route: Option<Arc<Route>>,
    fetched_at: Instant,
    is_refreshing: bool,
}

impl RouteCache {
    pub fn new(directory: Arc<dyn Directory>, cluster_name: &str, broker_name: &str) -> Arc<Self> {
        Arc::new(Self {
            directory,
            cluster_name: cluster_name.into(),
            broker_name: broker_name.into(),
            entries: Mutex::default(),
        })
    }

    /// Whether no other broker of the cluster is running. Each has a topic of the cluster's name.
    pub async fn is_alone(self: &Arc<Self>) -> bool {
        let Some(route) = self.get(&self.cluster_name).await else { return true };
        route.brokers.iter().all(|broker| broker.broker_name == self.broker_name)
    }

    pub async fn get(self: &Arc<Self>, topic: &str) -> Option<Arc<Route>> {
        match self.recent(topic) {
            Some(route) => route,
            None => Box::pin(self.refresh(topic)).await,
        }
    }

    fn recent(self: &Arc<Self>, topic: &str) -> Option<Option<Arc<Route>>> {
        let mut entries = self.entries.lock();
        let entry = entries.get_mut(topic)?;
        let age = entry.fetched_at.elapsed();
        if age >= AGE_MAX {
            return None;
        }
        if age >= REFRESH_AFTER && !entry.is_refreshing {
            entry.is_refreshing = true;
            let cache = self.clone();
            let topic = topic.to_owned();
            tokio::spawn(async move { cache.refresh(&topic).await });
        }
        Some(entry.route.clone())
    }

    /// Asks a name server now.
    pub async fn refresh(&self, topic: &str) -> Option<Arc<Route>> {
        let mut route = self.directory.route(topic).await.map(Arc::new);
        // A name server that answers knows the cluster, so then it is the topic that is gone.
        let is_answered = route.is_some()
            || topic != self.cluster_name
                && self.directory.route(&self.cluster_name).await.is_some();
        if !is_answered {
            route = self.entries.lock().get(topic).and_then(|entry| entry.route.clone());
        }
        self.put(topic, route.clone());
        route
    }

    pub fn put(&self, topic: &str, route: Option<Arc<Route>>) {
        let mut entries = self.entries.lock();
        if entries.len() >= TOPICS_MAX && !entries.contains_key(topic) {
            entries.retain(|name, _| *name == self.cluster_name);
        }
        let entry = Entry { route, fetched_at: Instant::now(), is_refreshing: false };
        entries.insert(topic.into(), entry);
    }
}
