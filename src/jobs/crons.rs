//! Firing crons.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{JobParts, job::Job};
use crate::{
    base::{Owner, object_weight},
    fairness::{LARGE, giving_way, on_behalf_of, poll_off_the_workers},
    service::{Result, Service},
    store::{DueCron, Firing, Store},
};

const BATCH: usize = 100;

/// How long a cron that cannot fire is left alone.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// The longest pause between two firings, which keeps one owner's crons from keeping the database busy.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Crons {
    service: Service,
    store: Store,
    /// Owners are served in turn, one cron each.
    last_served: Owner,
}

impl From<&JobParts> for Crons {
    fn from(parts: &JobParts) -> Self {
        Self { service: parts.service.clone(), store: parts.catalog.store.clone(), last_served: Owner::shared() }
    }
}

impl Job for Crons {
    const NAME: &str = "crons";
    const PURPOSE: &str = "fire crons";

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        for _ in 0..BATCH {
            let Some(due) = self.store.next_due_cron(&self.last_served).await? else {
                self.last_served = Owner::shared();
                return Ok(self.store.time_to_next_cron().await?);
            };
            let is_alone = due.owner == self.last_served;
            self.last_served = due.owner.clone();
            let (id, began) = (due.id, Instant::now());
            match self.fire(due).await {
                // One owner's crons get half of the time, however many of them are due.
                Ok(Firing::Done) if is_alone => sleep(began.elapsed().min(LONGEST_PAUSE)).await,
                Ok(Firing::Done) => {}
                Ok(Firing::QueueFull) => {
                    tracing::warn!(cron_id = %id, "a cron's run is skipped: its owner is at `limits.queued_runs`");
                    sleep(LONGEST_PAUSE).await;
                }
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => {
                    tracing::warn!(cron_id = %id, error = %error.cause(), "a cron cannot fire; the others go on");
                    self.store.postpone_cron(id, RETRY_AFTER).await?;
                }
            }
        }
        Ok(Some(Duration::ZERO))
    }

    async fn hinted(&mut self) {
        self.store.hints().crons.notified().await;
    }
}

impl Crons {
    async fn fire(&self, DueCron { owner, cron, now, .. }: DueCron) -> Result<Firing> {
        let cron = cron?;
        let firing = on_behalf_of(owner, giving_way(self.service.fire_cron(&cron, now)));
        if object_weight(&cron.payload) >= LARGE { poll_off_the_workers(firing).await } else { firing.await }
    }
}
