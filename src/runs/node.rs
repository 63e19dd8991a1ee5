//! The node: its background tasks, and the runs that it holds.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Runs,
    approval_reader::ApprovalFeed,
    capacity::{Capacity, RunPermit},
    feed::{Feed, Tap},
    heartbeat::{Heartbeat, LONGEST_PAUSE},
    notices,
    probation::Probation,
    relay::Relay,
    retention, retry_while_db_down,
    secrets::Secrets,
    states::StateCache,
    supervisor::Supervisor,
    timers,
    watchlist::Watchlist,
    webhooks,
    worker::{self, Order, WorkerHandle},
};
use crate::{
    base::{NodeId, RunId},
    compile::Registry,
    config::{Limits, RunsOptions, WebhookOptions},
    domain::{Run, Scope, Thread},
    fairness::{giving_way, spawn_for},
    store::{Claim, Result, RunRecord, Store, StoreError},
    telemetry::Metrics,
    thread::{Commit, Ending, Failure},
};

/// How long the runs get to be handed back, once the grace period is over.
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(6);

/// What a node takes from the config.
#[derive(Default)]
pub(crate) struct Settings {
    pub runs: RunsOptions,
    pub webhooks: WebhookOptions,
    pub limits: Limits,
    /// Whether clients have credentials, so that there can be more than one owner.
    pub has_identities: bool,
}

pub(super) struct Node {
    pub id: NodeId,
    pub store: Store,
    pub registry: Arc<Registry>,
    pub options: RunsOptions,
    pub webhooks: WebhookOptions,
    pub limits: Limits,
    pub secrets: Secrets,
    pub states: StateCache,
    pub metrics: Metrics,
    pub relay: Arc<Relay>,
    pub watchlist: Watchlist,
    pub approvals: ApprovalFeed,
    pub supervisor: Supervisor,
    /// A background task has ended here, or a run of a thread that has some.
    pub notices_due: Notify,
    pub beats: watch::Sender<Heartbeat>,
    pub workers: Mutex<HashMap<RunId, Arc<WorkerHandle>>>,
    pub capacity: Capacity,
    pub probation: Probation,
    pub working: TaskTracker,
    /// No new work is begun.
    pub draining: CancellationToken,
    /// All work has been handed back.
    pub stopped: CancellationToken,
}

/// Why a node should be sent no work.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unready {
    #[error(transparent)]
    Database(#[from] StoreError),
    #[error("the database is read-only, as a standby is until it is promoted")]
    ReadOnly,
    #[error("this node is shutting down")]
    Draining,
    #[error("a newer release has migrated the database; replace this node")]
    Outdated,
    #[error("this node's background task `{0}` has died; the server log has the cause")]
    TaskDown(&'static str),
}

impl Runs {
    /// Joins the cluster, and starts on whatever work is waiting.
    pub async fn launch(store: Store, registry: Arc<Registry>, settings: Settings, secrets: Secrets) -> Result<Self> {
        let Settings { runs: options, webhooks, limits, has_identities } = settings;
        let node = Arc::new(Node {
            id: NodeId::generate(),
            states: StateCache::new(options.cache_mb),
            capacity: Capacity::new(&options, &limits, has_identities),
            store: store.announcing_approvals(webhooks.approvals.is_some()),
            registry,
            options,
            webhooks,
            limits,
            secrets,
            metrics: Metrics::default(),
            relay: Arc::default(),
            watchlist: Watchlist::default(),
            approvals: ApprovalFeed::default(),
            supervisor: Supervisor::default(),
            notices_due: Notify::new(),
            beats: watch::Sender::new(Heartbeat::none()),
            workers: Mutex::default(),
            probation: Probation::default(),
            working: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let heartbeat = node.start_heartbeat().await?;
        if !node.store.is_shared() {
            // This process has the file to itself, so whoever held a run is gone.
            node.store.release_dead_nodes().await?;
        }
        let (stopped, draining) = (&node.stopped, &node.draining);
        let until_stopped = stopped.clone().cancelled_owned();
        // Held by a task, so that the heartbeat also ends if the runtime that executes the runs does.
        tokio::spawn(async move {
            until_stopped.await;
            drop(heartbeat);
        });
        node.supervise("listener", stopped, |node| async move { node.store.hints().listen().await });
        node.supervise("hints", stopped, |node| async move { node.store.share_hints().await });
        node.supervise("relay", stopped, |node| async move { node.relay.run(&node.store).await });
        node.supervise("signals", stopped, |node| async move { node.follow_signals().await });
        node.supervise("thread poll", stopped, |node| async move { giving_way(node.poll_threads()).await });
        node.supervise("new thread poll", stopped, |node| async move { giving_way(node.poll_awaited_threads()).await });
        node.supervise("approval poll", stopped, |node| async move { node.poll_approvals().await });
        node.supervise("queue", stopped, Node::take_runs);
        node.supervise("timers", draining, timers::poll_for_ever);
        node.supervise("retention", draining, |node| giving_way(retention::sweep_for_ever(node)));
        node.supervise("crons", draining, |node| Self(node).fire_crons_for_ever());
        node.supervise("webhooks", draining, webhooks::deliver_for_ever);
        node.supervise("notices", draining, notices::run);
        node.supervise("expiry", draining, |node| Self(node).expire_approvals_for_ever());
        Ok(Self(node))
    }

    pub async fn check_ready(&self) -> Result<(), Unready> {
        let node = &self.0;
        if node.store.is_read_only().await? {
            return Err(Unready::ReadOnly);
        }
        node.store.check_storage(node.id).await?;
        if node.draining.is_cancelled() {
            Err(Unready::Draining)
        } else if node.beats.borrow().summary.outdated {
            Err(Unready::Outdated)
        } else if let Some(task) = node.supervisor.first_down() {
            Err(Unready::TaskDown(task))
        } else if !node.is_sure_of_lease() {
            Err(StoreError::Unavailable("it has not taken this node's heartbeats".into()).into())
        } else {
            Ok(())
        }
    }
}

impl Node {
    fn supervise<F: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        name: &'static str,
        end: &CancellationToken,
        task: impl Fn(Arc<Self>) -> F + Send + Sync + 'static,
    ) {
        let node = self.clone();
        let supervised = async move { node.supervisor.run(name, || task(node.clone())).await };
        tokio::spawn(end.clone().run_until_cancelled_owned(supervised));
    }

    pub async fn shut_down(&self) {
        self.draining.cancel();
        self.working.close();
        if timeout(Duration::from_secs(self.options.shutdown_grace.into()), self.working.wait()).await.is_err() {
            tracing::warn!("the grace period is over; tool calls still in flight will have unknown outcomes");
            self.workers.lock().values().for_each(|handle| handle.order(Order::HandBack));
            timeout(HAND_BACK_TIMEOUT, self.working.wait()).await.ok();
        }
        self.stopped.cancel();
        // If this fails, the lease lapses by itself.
        timeout(LONGEST_PAUSE, self.store.forget_node(self.id)).await.ok();
    }

    /// Starts a worker. The tap is there before the first event.
    pub fn work_on(self: &Arc<Self>, claim: Claim, opening: Option<Commit>, permit: RunPermit) -> Tap {
        let handle = Arc::new(WorkerHandle::new(&claim, self));
        let tap = handle.feed.tap();
        if let Some(stale) = self.workers.lock().insert(claim.lease.run, handle.clone()) {
            stale.order(Order::Abandon);
        }
        let guard = WorkerGuard { node: self.clone(), handle, permit: Some(permit) };
        spawn_for(claim.run.owner.clone(), async move {
            // Boxed, since the future is large and a task is moved several times as it is spawned.
            Box::pin(worker::work(&guard.node, &guard.handle, claim, opening)).await;
            drop(guard)
        });
        tap
    }

    pub fn active_runs(&self) -> usize {
        self.workers.lock().len()
    }

    pub fn feed_of(&self, run: RunId) -> Option<Arc<Feed>> {
        self.workers.lock().get(&run).map(|handle| handle.feed.clone())
    }

    /// Waits until a worker has been ordered to stop, or the node to drain.
    pub async fn told_to_stop(&self, handle: &WorkerHandle) {
        self.draining.run_until_cancelled(handle.ordered_to_stop()).await;
    }

    /// A run's row as it is now, or `None` if it has been deleted.
    pub async fn reread(&self, record: &RunRecord) -> Result<Option<RunRecord>> {
        let scope = Scope::system();
        match retry_while_db_down(|| self.store.run(&scope, record.run.thread_id, record.run.id)).await {
            Err(StoreError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// How a run ended that never began or is no longer stored, and its thread.
    pub async fn ending_without_result(&self, run: &Run) -> Result<(Ending, Thread)> {
        // Someone else may have made a thread of the same id since.
        let scope = Scope::of(run.owner.clone());
        let thread = retry_while_db_down(|| self.store.thread(&scope, run.thread_id)).await?;
        // Accepting a run moves this time on, and rolling it back does not undo that. Only a failover does.
        let ending = if thread.state_updated_at < run.created_at {
            Ending::Failed(Failure::new("NotFoundError", "the database has lost this run in a failover"))
        } else {
            Ending::Cancelled
        };
        Ok((ending, thread))
    }

    /// Waits for a hint. A shared poll stands behind each, so there is no need to look sooner.
    pub async fn wait_for_hint(&self, hints: &mut watch::Receiver<()>) -> Result<()> {
        let waited = self.stopped.run_until_cancelled(hints.changed()).await;
        waited.map(drop).ok_or_else(|| StoreError::Unavailable("this node is shutting down".into()))
    }
}

/// A worker's time on the node. It is tidied up on drop, so that even a panic leaves the run to be released.
struct WorkerGuard {
    node: Arc<Node>,
    handle: Arc<WorkerHandle>,
    permit: Option<RunPermit>,
}

impl Drop for WorkerGuard {
    fn drop(&mut self) {
        let mut workers = self.node.workers.lock();
        if workers.get(&self.handle.lease.run).is_some_and(|handle| Arc::ptr_eq(handle, &self.handle)) {
            workers.remove(&self.handle.lease.run);
        }
        drop(workers);
        self.handle.feed.close();
        let others_may_wait = self.node.capacity.keeps_waiting(&self.handle.owner);
        self.permit = None;
        if others_may_wait {
            self.node.store.hints().queue.notify_one();
        }
    }
}
