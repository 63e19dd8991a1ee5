//! A node's heartbeat, which renews its lease and finds the runs that its hints have missed.

use std::{collections::HashSet, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{node::Node, worker::Order};
use crate::{
    store::{LEASE, Lease, Outlook, Result},
    thread::RunId,
};

/// A dead node's runs move within a lease and one of these.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(1500);

/// The queue is read if a run is due this soon, and the rest of the wait is timed from there.
pub(super) const HORIZON: Duration = HEARTBEAT.saturating_mul(2);

impl Node {
    pub async fn keep_alive(&self) {
        let (mut steady_since, mut orphans) = (Instant::now(), HashSet::new());
        loop {
            let began = Instant::now();
            match timeout(LEASE, self.beat(&mut orphans)).await {
                Ok(Ok(outlook)) => {
                    // After a gap here, others may have had one too. They get a whole lease to come back.
                    if self.sure_until.send_replace(began + LEASE) + 2 * HEARTBEAT < Instant::now() + LEASE {
                        steady_since = Instant::now();
                    }
                    if outlook.queued {
                        self.store.hints().queue.notify_one();
                    }
                    if outlook.stranded && self.store.is_shared() && steady_since.elapsed() >= LEASE {
                        self.take_over().await;
                    }
                }
                Ok(Err(error)) => {
                    tracing::warn!(%error, "the heartbeat failed");
                    // After a failover, connections to the old server may still answer, but only to reads.
                    if *self.sure_until.borrow() < Instant::now() {
                        self.store.reconnect();
                    }
                }
                Err(_) => {
                    tracing::warn!("the heartbeat got no answer; connecting afresh");
                    self.store.reconnect();
                }
            }
            while timeout(HEARTBEAT.saturating_sub(began.elapsed()), self.store.hints().signals.notified())
                .await
                .is_ok()
            {
                // If it gets no answer, the heartbeat finds out why.
                if let Ok(Err(error)) = timeout(HEARTBEAT, self.pass_on_signals()).await {
                    tracing::warn!(%error, "cannot read the runs' flags");
                }
                if began.elapsed() >= HEARTBEAT {
                    break;
                }
                // Lets a burst of signals share one query.
                sleep(Duration::from_millis(5)).await;
            }
        }
    }

    async fn beat(&self, orphans: &mut HashSet<(RunId, i64)>) -> Result<Outlook> {
        let outlook = self.store.heartbeat(self.id, HORIZON).await?;
        // A run that has just been claimed has no worker for a moment, so it must be seen twice.
        let before = std::mem::take(orphans);
        if !outlook.held && self.active_runs() == 0 {
            return Ok(outlook);
        }
        for lease in self.pass_on_signals().await? {
            if before.contains(&(lease.run, lease.epoch.0)) {
                self.store.release(&lease).await?;
                self.store.hints().queue.notify_one();
            } else {
                orphans.insert((lease.run, lease.epoch.0));
            }
        }
        Ok(outlook)
    }

    /// Tells each worker what the database says of its run, and gives the runs that have no worker.
    async fn pass_on_signals(&self) -> Result<Vec<Lease>> {
        // Taken first: a worker that starts during the query may not be in its answer.
        let mut workers = self.workers.lock().clone();
        let mut orphans = Vec::new();
        for (lease, signal) in self.store.held_by(self.id).await? {
            match workers.remove(&lease.run) {
                Some(control) if control.lease == lease => control.signal(signal),
                Some(stale) => stale.order(Order::Abandon),
                None => orphans.push(lease),
            }
        }
        workers.values().for_each(|control| control.order(Order::Abandon));
        Ok(orphans)
    }

    async fn take_over(&self) {
        match timeout(HEARTBEAT, self.store.release_dead_nodes()).await {
            Ok(Ok(0)) | Err(_) => {}
            Ok(Ok(runs)) => {
                tracing::info!(runs, "a node has gone silent; its runs are back in the queue");
                self.store.hints().queue.notify_one();
            }
            Ok(Err(error)) => tracing::warn!(%error, "cannot look for dead nodes"),
        }
    }
}
