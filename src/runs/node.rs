//! The node: the runs that it holds, and its way of taking more.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Runs, UNTIL_HINTED,
    feed::{Feed, Tap},
    heartbeat::{HEARTBEAT, HORIZON},
    notices, patiently,
    relay::Relay,
    retention,
    secrets::Secrets,
    states::States,
    timers, webhooks,
    worker::{self, Control, Order},
};
use crate::{
    compile::Registry,
    config::{Limits, RunsOptions, WebhookOptions},
    fairness::on_behalf_of,
    store::{Claim, LEASE, Result, RunRecord, Scope, Store, StoreError},
    telemetry::Metrics,
    thread::{Commit, NodeId, RunId},
};

const CLAIM_BATCH: usize = 32;

pub(super) struct Node {
    pub id: NodeId,
    pub store: Store,
    pub registry: Arc<Registry>,
    pub options: RunsOptions,
    pub webhooks: WebhookOptions,
    pub limits: Limits,
    pub secrets: Secrets,
    pub states: States,
    pub metrics: Metrics,
    pub relay: Arc<Relay>,
    /// A background task has ended here, or a run of a thread that has some.
    pub notices_due: Notify,
    /// Until when no other node can have taken its runs.
    pub sure_until: watch::Sender<Instant>,
    pub workers: Mutex<HashMap<RunId, Arc<Control>>>,
    capacity: Arc<Semaphore>,
    working: TaskTracker,
    /// No new work is begun.
    pub draining: CancellationToken,
    /// All work has been handed back.
    pub stopped: CancellationToken,
}

/// Leave to execute one more run.
pub(super) struct Room {
    _permit: OwnedSemaphorePermit,
    /// So that shutting down waits for a run that is still being claimed.
    _working: tokio_util::task::task_tracker::TaskTrackerToken,
}

impl Runs {
    /// Joins the cluster, and starts on whatever work is waiting.
    pub async fn launch(
        store: Store,
        registry: Arc<Registry>,
        options: RunsOptions,
        webhooks: WebhookOptions,
        limits: Limits,
        secrets: Secrets,
    ) -> Result<Self> {
        let node = Arc::new(Node {
            id: NodeId::generate(),
            states: States::new(options.cache_mb),
            capacity: Semaphore::new(options.max_concurrent.get().min(Semaphore::MAX_PERMITS)).into(),
            store: store.announcing_approvals(webhooks.approvals.is_some()),
            registry,
            options,
            webhooks,
            limits,
            secrets,
            metrics: Metrics::default(),
            relay: Arc::default(),
            notices_due: Notify::new(),
            sure_until: watch::Sender::new(Instant::now() + LEASE),
            workers: Mutex::default(),
            working: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        if node.store.is_shared() {
            node.store.heartbeat(node.id, HORIZON).await?;
        } else {
            // This process has the file to itself, so whoever held a run is gone.
            node.store.release_dead_nodes().await?;
        }
        node.spawn_until(&node.stopped, |node| async move { node.store.hints().listen().await });
        node.spawn_until(&node.stopped, |node| async move { node.store.share_hints().await });
        node.spawn_until(&node.stopped, |node| async move { node.relay.run(&node.store).await });
        node.spawn_until(&node.stopped, |node| async move { node.keep_alive().await });
        node.spawn_until(&node.draining, timers::poll_for_ever);
        node.spawn_until(&node.draining, retention::sweep_for_ever);
        node.spawn_until(&node.draining, |node| Self(node).fire_crons_for_ever());
        node.spawn_until(&node.draining, webhooks::deliver_for_ever);
        node.spawn_until(&node.draining, notices::run);
        node.spawn_until(&node.draining, |node| Self(node).expire_approvals_for_ever());
        tokio::spawn(node.clone().take_runs());
        Ok(Self(node))
    }
}

impl Node {
    fn spawn_until<F>(self: &Arc<Self>, end: &CancellationToken, task: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        tokio::spawn(end.clone().run_until_cancelled_owned(task(self.clone())));
    }

    pub async fn shut_down(&self) {
        self.draining.cancel();
        self.working.close();
        if timeout(Duration::from_secs(self.options.shutdown_grace.into()), self.working.wait()).await.is_err() {
            tracing::warn!("the grace period is over; tool calls still in flight will have unknown outcomes");
            self.workers.lock().values().for_each(|control| control.order(Order::HandBack));
            timeout(LEASE, self.working.wait()).await.ok();
        }
        self.stopped.cancel();
        // If this fails, the lease lapses by itself.
        timeout(HEARTBEAT, self.store.forget_node(self.id)).await.ok();
    }

    pub fn room(&self) -> Option<Room> {
        let _working = self.working.token();
        let permit = self.capacity.clone().try_acquire_owned().ok().filter(|_| !self.draining.is_cancelled());
        permit.map(|_permit| Room { _permit, _working })
    }

    /// Starts a worker. The tap is there before the first event.
    pub fn work_on(self: &Arc<Self>, claim: Claim, opening: Option<Commit>, room: Room) -> Tap {
        let control = Arc::new(Control::new(&claim, self.relay.clone()));
        let tap = control.feed.tap();
        if let Some(stale) = self.workers.lock().insert(claim.lease.run, control.clone()) {
            stale.order(Order::Abandon);
        }
        let shift = Shift { node: self.clone(), control, room: Some(room) };
        tokio::spawn(on_behalf_of(claim.run.owner.clone(), async move {
            // Boxed, since the future is large and a task is moved several times as it is spawned.
            Box::pin(worker::work(&shift.node, &shift.control, claim, opening)).await;
            drop(shift)
        }));
        tap
    }

    pub fn active_runs(&self) -> usize {
        self.workers.lock().len()
    }

    pub fn feed_of(&self, run: RunId) -> Option<Arc<Feed>> {
        self.workers.lock().get(&run).map(|control| control.feed.clone())
    }

    /// Waits until the node's lease is known to hold.
    pub async fn sure_of_lease(&self) {
        if self.store.is_shared() {
            self.sure_until.subscribe().wait_for(|until| Instant::now() < *until).await.ok();
        }
    }

    /// A run's row as it is now, or `None` if it has been deleted.
    pub async fn reread(&self, record: &RunRecord) -> Result<Option<RunRecord>> {
        let scope = Scope::system();
        match patiently(|| self.store.run(&scope, record.run.thread_id, record.run.id)).await {
            Err(StoreError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Waits for a hint, or until it is time to look anyway.
    pub async fn pause(&self, hints: &mut watch::Receiver<()>, at_most: Duration) -> Result<()> {
        let waited = self.stopped.run_until_cancelled(timeout(at_most, hints.changed())).await;
        waited.map(drop).ok_or_else(|| StoreError::Unavailable("this node is shutting down".into()))
    }

    async fn take_runs(self: Arc<Self>) {
        while !self.draining.is_cancelled() {
            let wait = self.take_some().await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot read the queue");
                UNTIL_HINTED
            });
            self.draining.run_until_cancelled(timeout(wait, self.store.hints().queue.notified())).await;
        }
    }

    /// Says how long to wait before looking again.
    async fn take_some(self: &Arc<Self>) -> Result<Duration> {
        let rooms: Vec<_> = std::iter::from_fn(|| self.room()).take(CLAIM_BATCH).collect();
        if rooms.is_empty() {
            return Ok(UNTIL_HINTED);
        }
        let (claims, next_due) = self.store.claim(self.id, rooms.len()).await?;
        let there_may_be_more = claims.len() == rooms.len();
        for (claim, room) in claims.into_iter().zip(rooms) {
            self.work_on(claim, None, room);
        }
        Ok(if there_may_be_more { Duration::ZERO } else { next_due.unwrap_or(UNTIL_HINTED) })
    }
}

/// A worker's time on the node. It is tidied up on drop, so that even a panic leaves the run to be released.
struct Shift {
    node: Arc<Node>,
    control: Arc<Control>,
    room: Option<Room>,
}

impl Drop for Shift {
    fn drop(&mut self) {
        let mut workers = self.node.workers.lock();
        if workers.get(&self.control.lease.run).is_some_and(|control| Arc::ptr_eq(control, &self.control)) {
            workers.remove(&self.control.lease.run);
        }
        drop(workers);
        self.control.feed.close();
        let was_full = self.node.capacity.available_permits() < CLAIM_BATCH;
        self.room = None;
        if was_full {
            self.node.store.hints().queue.notify_one();
        }
    }
}
