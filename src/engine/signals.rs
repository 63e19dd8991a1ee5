//! Keeping a node's workers true to what the database says of their runs, and freeing dead nodes' runs.

use std::{collections::HashMap, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Node,
    handle::Order,
    heartbeat::{Heartbeat, LONGEST_PAUSE},
};
use crate::{
    base::Stamp,
    store::{Lease, Result},
};

/// Lets a burst of signals share one query.
const GATHER: Duration = Duration::from_millis(5);

/// The runs that the database says are here but that have no worker, each with when it was first seen so.
type Orphans = HashMap<Stamp, Instant>;

impl Node {
    /// Acts on each heartbeat, and on each hint that some run's flags have changed.
    pub(super) async fn follow_signals(&self) {
        let (mut beats, mut orphans) = (self.beats.subscribe(), Orphans::new());
        loop {
            let outcome = tokio::select! {
                _ = beats.changed() => {
                    let beat = *beats.borrow_and_update();
                    self.act_on(beat, &mut orphans).await
                }
                () = self.store.hints().signals.notified() => self.pass_on_signals().await.map(drop),
            };
            if let Err(error) = outcome {
                tracing::warn!(%error, "cannot check on this node's runs");
            }
            sleep(GATHER).await;
        }
    }

    async fn act_on(&self, Heartbeat { summary, steady_since, .. }: Heartbeat, orphans: &mut Orphans) -> Result<()> {
        if summary.released {
            self.store.hints().queue.notify_one();
        }
        // After a gap in this node's heartbeats, others may have had one too. They get a whole lease to come back.
        if summary.stranded && self.store.is_shared() && steady_since.elapsed() >= self.lease() {
            self.take_over().await?;
        }
        let seen_before = std::mem::take(orphans);
        if !summary.held && self.active_runs() == 0 {
            return Ok(());
        }
        for lease in self.pass_on_signals().await? {
            // A run that has just been claimed has no worker for a moment.
            let since = seen_before.get(&lease.stamp).copied().unwrap_or_else(Instant::now);
            if since.elapsed() > LONGEST_PAUSE / 2 {
                self.store.release(&lease).await?;
                self.store.hints().queue.notify_one();
            } else {
                orphans.insert(lease.stamp, since);
            }
        }
        Ok(())
    }

    /// Tells each worker what the database says of its run, and gives the runs that have no worker.
    async fn pass_on_signals(&self) -> Result<Vec<Lease>> {
        // Taken first: a worker that starts during the query may not be in its answer.
        let mut workers = self.workers.lock().clone();
        let mut orphans = Vec::new();
        for (lease, signal) in self.store.held_by(self.id).await? {
            match workers.remove(&lease.run) {
                Some(handle) if handle.lease == lease => signal.into_iter().for_each(|signal| handle.signal(signal)),
                Some(stale) => stale.order(Order::Abandon),
                None => orphans.push(lease),
            }
        }
        workers.values().for_each(|handle| handle.order(Order::Abandon));
        Ok(orphans)
    }

    async fn take_over(&self) -> Result<()> {
        let runs = self.store.release_dead_nodes().await?;
        if runs > 0 {
            tracing::info!(runs, "a node has gone silent; its runs are back in the queue");
            self.store.hints().queue.notify_one();
        }
        Ok(())
    }
}
