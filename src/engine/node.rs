//! The node: its background tasks, and the runs that it holds.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Secrets,
    capacity::{Capacity, RunPermit},
    handle::{Order, WorkerHandle},
    heartbeat::{Heartbeat, LONGEST_PAUSE},
    probation::Probation,
    rollout::Declined,
    supervisor::Supervisor,
    worker,
};
use crate::{
    agent::Services,
    base::{NodeId, RunId},
    compile::SharedRegistry,
    config::{Limits, RunsOptions},
    events::{Events, Tap},
    fairness::{giving_way, spawn_for},
    history::Journals,
    store::{Claim, Result, Store, StoreError},
    thread::Commit,
};

/// How long the runs get to be handed back, once the grace period is over.
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(6);

/// What a node is made from.
pub(crate) struct NodeParts {
    pub store: Store,
    pub journals: Journals,
    pub registry: SharedRegistry,
    pub secrets: Arc<Secrets>,
    /// What running agents may read beyond their threads.
    pub services: Arc<dyn Services>,
    pub options: RunsOptions,
    pub limits: Limits,
    /// Whether clients have credentials, so that there can be more than one owner.
    pub has_identities: bool,
}

/// One server process in the cluster.
pub(crate) struct Node {
    pub events: Arc<Events>,
    pub(super) id: NodeId,
    pub(super) store: Store,
    pub(super) journals: Journals,
    pub(super) registry: SharedRegistry,
    pub(super) secrets: Arc<Secrets>,
    pub(super) services: Arc<dyn Services>,
    pub(super) options: RunsOptions,
    pub(super) limits: Limits,
    pub(super) supervisor: Supervisor,
    pub(super) beats: watch::Sender<Heartbeat>,
    pub(super) workers: Mutex<HashMap<RunId, Arc<WorkerHandle>>>,
    pub(super) capacity: Capacity,
    pub(super) probation: Probation,
    pub(super) declined: Declined,
    pub(super) working: TaskTracker,
    /// No new work is begun.
    pub(super) draining: CancellationToken,
    /// All work has been handed back.
    stopped: CancellationToken,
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

impl Node {
    pub fn services(&self) -> &dyn Services {
        &*self.services
    }

    /// Joins the cluster, and starts on whatever work is waiting.
    pub async fn launch(parts: NodeParts) -> Result<Arc<Self>> {
        let NodeParts { store, journals, registry, secrets, services, options, limits, has_identities } = parts;
        let stopped = CancellationToken::new();
        let node = Arc::new(Self {
            id: NodeId::generate(),
            events: Events::new(store.clone(), journals.clone(), stopped.clone()),
            capacity: Capacity::new(&options, &limits, has_identities),
            store,
            journals,
            registry,
            secrets,
            services,
            options,
            limits,
            supervisor: Supervisor::default(),
            beats: watch::Sender::new(Heartbeat::none()),
            workers: Mutex::default(),
            probation: Probation::default(),
            declined: Declined::default(),
            working: TaskTracker::new(),
            draining: CancellationToken::new(),
            stopped,
        });
        let heartbeat = node.start_heartbeat().await?;
        if !node.store.is_shared() {
            // This process has the file to itself, so whoever held a run is gone.
            node.store.release_dead_nodes().await?;
        }
        let stopped = &node.stopped;
        let until_stopped = stopped.clone().cancelled_owned();
        // Held by a task, so that the heartbeat also ends if the runtime that executes the runs does.
        tokio::spawn(async move {
            until_stopped.await;
            drop(heartbeat);
        });
        node.supervise("listener", stopped, |node| async move { node.store.hints().listen().await });
        node.supervise("hints", stopped, |node| async move { node.store.share_hints().await });
        node.supervise("relay", stopped, |node| async move { node.events.relay().await });
        node.supervise("signals", stopped, |node| async move { node.follow_signals().await });
        node.supervise("thread poll", stopped, |node| async move { giving_way(node.events.poll_threads()).await });
        node.supervise("new thread poll", stopped, |node| async move {
            giving_way(node.events.poll_awaited_threads()).await
        });
        node.supervise("approval poll", stopped, |node| async move { node.events.poll_approvals().await });
        node.supervise("timelines", stopped, |node| async move { node.answer_other_nodes_readers().await });
        node.supervise("queue", stopped, Self::take_runs);
        Ok(node)
    }

    pub async fn check_ready(&self) -> Result<(), Unready> {
        if self.store.is_read_only().await? {
            return Err(Unready::ReadOnly);
        }
        self.store.check_storage(self.id).await?;
        if self.draining.is_cancelled() {
            Err(Unready::Draining)
        } else if self.beats.borrow().summary.outdated {
            Err(Unready::Outdated)
        } else if let Some(task) = self.supervisor.first_down() {
            Err(Unready::TaskDown(task))
        } else if !self.is_sure_of_lease() {
            Err(StoreError::Unavailable("it has not taken this node's heartbeats".into()).into())
        } else {
            Ok(())
        }
    }

    /// How many runs this node executes, and how many it may.
    pub fn load(&self) -> (usize, usize) {
        (self.active_runs(), self.options.max_concurrent.get())
    }

    /// Runs a task until the node drains. If it panics it is started again, and the node is unready meanwhile.
    pub fn supervise_until_draining<F: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        name: &'static str,
        task: impl Fn() -> F + Send + Sync + 'static,
    ) {
        self.supervise(name, &self.draining, move |_| task());
    }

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

    /// Lets tool calls in flight finish, hands every run back, and then ends all readers.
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
    pub(super) fn work_on(self: &Arc<Self>, claim: Claim, opening: Option<Commit>, permit: RunPermit) -> Tap {
        let handle = Arc::new(WorkerHandle::new(&claim, self));
        let tap = handle.feed.tap();
        let replaced = self.workers.lock().insert(claim.lease.run, handle.clone());
        if let Some(stale) = replaced {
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

    pub(super) fn active_runs(&self) -> usize {
        self.workers.lock().len()
    }

    /// Waits until a worker has been ordered to stop, or the node to drain.
    pub(super) async fn told_to_stop(&self, handle: &WorkerHandle) {
        self.draining.run_until_cancelled(handle.ordered_to_stop()).await;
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
        self.node.events.close_feed(&self.handle.feed);
        let owner = &self.handle.owner;
        let others_may_wait = self.node.capacity.keeps_waiting(owner) || self.node.counts_runs_of(owner);
        self.permit = None;
        if others_may_wait {
            self.node.store.hints().queue.notify_one();
        }
    }
}
