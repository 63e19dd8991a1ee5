//! Renewing a node's lease. It has a thread and a connection of its own, so that no work can delay it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Node;
use crate::{
    base::Timestamp,
    store::{QueueSummary, Result, StoreError},
};

/// Heartbeats also find runs that hints have missed, so they are no rarer than this under a long lease.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(1500);

/// A short lease is no reason to give up on connections sooner.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(6);

/// The latest heartbeat that the database answered.
#[derive(Debug, Clone, Copy)]
pub(super) struct Heartbeat {
    /// Until when no other node can have taken this one's runs.
    pub sure_until: Instant,
    /// Since when there has been no gap in the heartbeats, for this node or for the database.
    pub steady_since: Instant,
    pub summary: QueueSummary,
}

impl Heartbeat {
    /// What a node has before its first heartbeat.
    pub fn none() -> Self {
        Self { sure_until: Instant::now(), steady_since: Instant::now(), summary: QueueSummary::default() }
    }
}

impl Node {
    pub fn lease(&self) -> Duration {
        self.options.lease.0
    }

    /// A dead node's runs move within a lease and one of these.
    pub(super) fn heartbeat_pause(&self) -> Duration {
        LONGEST_PAUSE.min(self.lease() / 4)
    }

    /// Makes the first heartbeat, and goes on until the guard is dropped.
    pub(super) async fn start_heartbeat(self: &Arc<Self>) -> Result<DropGuard> {
        let (node, stop, (tell, first)) = (self.clone(), CancellationToken::new(), tokio::sync::oneshot::channel());
        let guard = stop.clone().drop_guard();
        let beating = async move {
            // On this thread too, since a connection is driven by the runtime that opened it.
            tell.send(node.beat().await).ok();
            node.supervisor.run("heartbeat", || node.keep_alive()).await;
        };
        let cannot_start = |cause: std::io::Error| StoreError::Broken(format!("cannot start the heartbeat: {cause}"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
        let thread = std::thread::Builder::new().name("heartbeat".to_owned());
        thread.spawn(move || runtime.block_on(stop.run_until_cancelled(beating))).map_err(cannot_start)?;
        first.await.map_err(|_| StoreError::Broken("the first heartbeat panicked".into()))??;
        Ok(guard)
    }

    async fn keep_alive(&self) {
        let (mut began, mut clock_was_wrong) = (Instant::now(), false);
        loop {
            let clock_error = Timestamp::clock_error();
            if let Some(by) = clock_error.filter(|_| !clock_was_wrong) {
                tracing::warn!(?by, "this machine's clock differs from the database's, which is used in its place");
            }
            clock_was_wrong = clock_error.is_some();

            sleep_until(began + self.heartbeat_pause()).await;
            began = Instant::now();
            match timeout(ANSWER_TIMEOUT, self.beat()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => {
                    tracing::warn!(%error, "the heartbeat failed");
                    // After a failover, connections to the old server may still answer, but only to reads.
                    if !self.is_sure_of_lease() {
                        self.store.reconnect();
                    }
                }
                Err(_) => {
                    tracing::warn!("the heartbeat got no answer; connecting afresh");
                    self.store.reconnect();
                }
            }
        }
    }

    async fn beat(&self) -> Result<()> {
        let began = Instant::now();
        let summary = self.store.heartbeat(self.id, self.lease()).await?;
        let last = *self.beats.borrow();
        let was_late = last.sure_until + 2 * self.heartbeat_pause() < Instant::now() + self.lease();
        // A failover can be over between two heartbeats. The replica's old rows then make every other node look dead.
        let had_gap = was_late || summary.was_silent;
        let steady_since = if had_gap { Instant::now() } else { last.steady_since };
        self.beats.send_replace(Heartbeat { sure_until: began + self.lease(), steady_since, summary });
        if summary.outdated && !last.summary.outdated {
            tracing::error!("a newer release has migrated the database, so this node takes no more runs");
        }
        Ok(())
    }

    pub(super) fn is_sure_of_lease(&self) -> bool {
        !self.store.is_shared() || Instant::now() < self.beats.borrow().sure_until
    }

    /// Waits until the node's lease is known to hold.
    pub(super) async fn sure_of_lease(&self) {
        if self.store.is_shared() {
            self.beats.subscribe().wait_for(|beat| Instant::now() < beat.sure_until).await.ok();
        }
    }
}
