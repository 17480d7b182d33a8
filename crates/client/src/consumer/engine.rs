//! The state that a consumer's tasks and its handle share.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use kerolox_message::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::backlog::Backlog;
use super::builder::Settings;
use super::filter::Filter;
use super::interest::Interest;
use super::lane::{Hold, Lane};
use super::offset_file::OffsetFile;
use super::rebalance::Rebalancer;
use super::worker::Handler;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::{Client, Queue};

pub struct Engine {
    pub cluster: Arc<Cluster>,
    /// With its namespace.
    pub group: String,
    pub(super) settings: Settings,
    /// None for a stream.
    pub(super) handler: Option<Handler>,
    pub(super) offset_file: Option<Arc<OffsetFile>>,
    pub(super) started_at: Timestamp,
    is_member: bool,
    pub(super) wishes: Mutex<Wishes>,
    pub(super) rebalance_due: Notify,
    pub(super) state: Mutex<State>,
    /// Wakes a worker.
    pub(super) has_work: Notify,
    /// What was last logged, and when.
    last_warning: Mutex<Option<(String, Instant)>>,
    pub(super) closing: CancellationToken,
    pub(super) closed: CancellationToken,
    pub(super) outcome: OnceLock<Result<()>>,
    /// A consumer that is dropped still needs the client, to save its offsets.
    _client: Client,
}

pub(super) struct Wishes {
    pub interest: Interest,
    /// The calls that wait for `interest` to take effect.
    pub waiters: Vec<Waiter>,
}

/// A call waits until every clone of this is dropped, or one reports a lasting error.
pub(super) type Waiter = mpsc::Sender<Error>;

#[derive(Default)]
pub(super) struct State {
    pub backlog: Backlog,
    /// Whether a worker has been woken and has yet to look. It wakes the next if there is need.
    pub is_worker_waking: bool,
    /// The stream's task, while it waits.
    pub reader: Option<Waker>,
    /// A lasting error that the stream has yet to yield.
    pub trouble: Option<Error>,
}

/// Closes the consumer when it is dropped.
pub(super) struct Handle(Arc<Engine>);

impl Deref for Handle {
    type Target = Arc<Engine>;

    fn deref(&self) -> &Arc<Engine> {
        &self.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.begin_closing();
    }
}

impl Engine {
    pub(super) async fn start(
        client: Client,
        group: String,
        settings: Settings,
        interest: Interest,
        handler: Option<Handler>,
    ) -> Result<Handle> {
        let cluster = client.cluster.clone();
        let offset_file = match settings.offset_file.clone() {
            Some(path) => {
                let opened = cluster.tasks.spawn_blocking(|| OffsetFile::open(path)).await;
                Some(Arc::new(opened.map_err(|_| Error::Closed)??))
            }
            None => None,
        };
        let engine = Arc::new(Self {
            cluster: cluster.clone(),
            group,
            settings,
            handler,
            offset_file,
            started_at: Timestamp::now(),
            is_member: matches!(interest, Interest::Topics(_)),
            wishes: Mutex::new(Wishes { interest, waiters: Vec::new() }),
            rebalance_due: Notify::new(),
            state: Mutex::default(),
            has_work: Notify::new(),
            last_warning: Mutex::default(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            outcome: OnceLock::new(),
            _client: client,
        });
        let ((), settled) = engine.wish(|_| Ok(()))?;
        cluster.add_consumer(&engine)?;
        cluster.tasks.spawn(Rebalancer::new(engine.clone()).run());
        let handle = Handle(engine.clone());
        if let Err(error) = settled.await {
            let _ = engine.close().await;
            return Err(error);
        }
        Ok(handle)
    }

    /// Whether it takes part in its group, rather than only keeping offsets under its name.
    pub fn is_member(&self) -> bool {
        self.is_member
    }

    pub fn rebalance_soon(&self) {
        self.rebalance_due.notify_one();
    }

    /// If a master `has_moved`, pulls begin anew: the old one may never answer those that it holds.
    pub fn route_changed(&self, topic: &str, has_moved: bool) {
        if has_moved {
            let state = self.state.lock();
            let lanes = state.backlog.lanes().filter(|lane| lane.hold.queue.topic() == topic);
            lanes.for_each(|lane| lane.hold.pull_outdated.notify_one());
        }
        if self.wishes.lock().interest.topics().contains(topic) {
            self.rebalance_soon();
        }
    }

    pub async fn close(&self) -> Result<()> {
        self.begin_closing();
        self.closed.cancelled().await;
        self.outcome.get().cloned().unwrap_or(Err(Error::Closed))
    }

    fn begin_closing(&self) {
        self.closing.cancel();
        self.change(|backlog, now| {
            backlog.is_closed = true;
            backlog.change_all(now, Lane::stop);
        });
        self.has_work.notify_waiters();
    }

    pub(super) async fn subscribe(&self, topic: &str, filter: Filter) -> Result<()> {
        self.cluster.namespace().topic(topic)?;
        self.cluster.check_filter(&self.group, topic, &filter).await?;
        let filter = Arc::new(filter);
        let (earlier, settled) = self.set_filter(topic, Some(filter))?;
        let outcome = settled.await;
        if outcome.is_err() {
            drop(self.set_filter(topic, earlier)?);
        }
        outcome
    }

    pub(super) async fn unsubscribe(&self, topic: &str) -> Result<()> {
        self.set_filter(topic, None)?.1.await
    }

    pub(super) async fn assign(&self, queues: BTreeSet<Queue>) -> Result<()> {
        let namespace = self.cluster.namespace();
        queues.iter().try_for_each(|queue| namespace.topic(queue.topic()).map(drop))?;
        self.wish(|interest| interest.assign(queues))?.1.await
    }

    fn set_filter(
        &self,
        topic: &str,
        filter: Option<Arc<Filter>>,
    ) -> Result<(Option<Arc<Filter>>, impl Future<Output = Result<()>> + use<>)> {
        let is_dropped = filter.is_none();
        let (waiter, settled) = self.waiter();
        let earlier = self.wish_with(waiter, |interest| interest.set_filter(topic, filter))?;
        self.cluster.groups_changed();
        self.change(|backlog, now| {
            backlog.change_all(now, |lane| match lane.hold.queue.topic() == topic {
                true if is_dropped => lane.stop(),
                true => lane.hold.pull_outdated.notify_one(),
                false => {}
            });
        });
        self.rebalance_soon();
        Ok((earlier, settled))
    }

    /// Changes what is wanted. The future ends once that has taken effect.
    fn wish<T, C: FnOnce(&mut Interest) -> Result<T>>(
        &self,
        change: C,
    ) -> Result<(T, impl Future<Output = Result<()>> + use<T, C>)> {
        let (waiter, settled) = self.waiter();
        let outcome = self.wish_with(waiter, change)?;
        self.rebalance_soon();
        Ok((outcome, settled))
    }

    fn wish_with<T>(
        &self,
        waiter: Waiter,
        change: impl FnOnce(&mut Interest) -> Result<T>,
    ) -> Result<T> {
        let mut wishes = self.wishes.lock();
        if self.closing.is_cancelled() {
            return Err(Error::Closed);
        }
        let outcome = change(&mut wishes.interest)?;
        wishes.waiters.push(waiter);
        Ok(outcome)
    }

    fn waiter(&self) -> (Waiter, impl Future<Output = Result<()>> + use<>) {
        let (waiter, mut errors) = mpsc::channel(1);
        // Time for a route, a heartbeat, the members and an offset. What takes longer goes on
        // in the background.
        let patience = 4 * self.cluster.settings.request_timeout;
        (waiter, async move {
            timeout(patience, errors.recv()).await.ok().flatten().map_or(Ok(()), Err)
        })
    }

    pub(super) fn queues(&self) -> Vec<Queue> {
        let state = self.state.lock();
        let held = state.backlog.lanes().filter(|lane| lane.is_held());
        let queues: BTreeSet<_> = held.map(|lane| lane.hold.queue.clone()).collect();
        queues.into_iter().collect()
    }

    /// Changes the backlog, and wakes whoever empties it if there is reason to.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Backlog, Instant) -> T) -> T {
        let now = Instant::now();
        let mut state = self.state.lock();
        let outcome = change(&mut state.backlog, now);
        self.unlock_and_wake(state);
        outcome
    }

    /// Changes the lane of a queue's own task, which is the one to remove it.
    pub(super) fn lane<T>(&self, hold: &Hold, change: impl FnOnce(&mut Lane) -> T) -> T {
        let outcome = self.change(|backlog, now| backlog.change(hold.id, now, change));
        outcome.expect("a lane outlives its task")
    }

    pub(super) fn unlock_and_wake(&self, mut state: MutexGuard<'_, State>) {
        if !state.backlog.may_have_work() && !state.backlog.is_closed && state.trouble.is_none() {
            return;
        }
        let reader = state.reader.take();
        let wakes_worker = !std::mem::replace(&mut state.is_worker_waking, true);
        drop(state);
        if let Some(reader) = reader {
            reader.wake();
        } else if wakes_worker {
            self.has_work.notify_one();
        }
    }

    /// Tells the caller of trouble in the background.
    pub(super) fn report(&self, error: &Error, waiters: &[Waiter]) {
        const REPEAT_INTERVAL: std::time::Duration = std::time::Duration::from_secs(30);
        let (text, mut last) = (error.to_string(), self.last_warning.lock());
        if last.as_ref().is_none_or(|(said, at)| *said != text || at.elapsed() > REPEAT_INTERVAL) {
            warn!(group = self.group, "{text}");
            *last = Some((text, Instant::now()));
        }
        drop(last);
        for hook in &self.settings.on_error {
            // A hook's panic has been printed, and must not end the task that ran it.
            let _ = catch_unwind(AssertUnwindSafe(|| hook(error)));
        }
        if !error.is_lasting() {
            return;
        }
        waiters.iter().for_each(|waiter| drop(waiter.try_send(error.clone())));
        if self.handler.is_none() && waiters.is_empty() {
            let mut state = self.state.lock();
            state.trouble = Some(error.clone());
            self.unlock_and_wake(state);
        }
    }
}
