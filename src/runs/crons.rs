//! Firing crons. Every node looks, and the database lets one of them fire each time.

use std::time::Duration;

use tokio::time::timeout;

use super::Runs;
use crate::{
    store::{Result, StoreError},
    thread::{Cron, NewRun, Timestamp},
};

const BATCH: usize = 50;

/// How long a cron that was made on another node can go unnoticed here. That node knows at once.
const POLL: Duration = Duration::from_secs(5);

impl Runs {
    /// Fires crons until the node shuts down. `plan` reads a cron's payload as the run request that it is.
    pub async fn fire_crons<F>(&self, plan: impl Fn(Cron) -> F)
    where
        F: Future<Output = Result<NewRun, String>>,
    {
        let firing = async {
            loop {
                let wait = self.fire_due(&plan).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "cannot fire crons");
                    POLL
                });
                timeout(wait, self.store().hints().crons.notified()).await.ok();
            }
        };
        self.0.draining.run_until_cancelled(firing).await;
    }

    /// Says how long it is until the next is due.
    async fn fire_due<F>(&self, plan: &impl Fn(Cron) -> F) -> Result<Duration>
    where
        F: Future<Output = Result<NewRun, String>>,
    {
        let mut wait = POLL;
        for cron in self.store().next_crons(BATCH).await? {
            let now = Timestamp::now();
            if let Some(due) = cron.next_run.filter(|due| *due > now) {
                return Ok(wait.min(due.since(now)));
            }
            let planned = plan(cron.clone()).await;
            let run =
                planned.inspect_err(|cause| tracing::warn!(cron_id = %cron.id, cause, "a cron's run is skipped")).ok();
            // Counted from now, so that the times missed while no node was up make one run, not many.
            match self.store().fire_cron(&cron, cron.next_after(now).ok().flatten(), run.as_ref()).await {
                Ok(()) | Err(StoreError::NotFound(_)) => wait = Duration::ZERO,
                Err(error) => return Err(error),
            }
        }
        Ok(wait)
    }
}
