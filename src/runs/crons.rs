//! Firing crons. Every node looks, and the database lets one of them fire each time.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Runs, UNTIL_HINTED};
use crate::{
    base::{Object, Owner, object_weight},
    domain::{Cron, NewRun, Scope},
    fairness::{LARGE, giving_way, on_behalf_of, poll_off_the_workers},
    store::{DueCron, Firing, Result, StoreError},
    wire::{self, OnCompletion, RunCreate},
};

/// How long a cron that cannot fire is left alone.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// The longest pause between two firings, which keeps one owner's crons from keeping the database busy.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

impl Runs {
    pub(super) async fn fire_crons_for_ever(self) {
        loop {
            let wait = self.fire_due().await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot fire crons");
                UNTIL_HINTED
            });
            timeout(wait, self.store().hints().crons.notified()).await.ok();
        }
    }

    /// Fires one of each owner's in turn, and says how long it is until the next is due.
    async fn fire_due(&self) -> Result<Duration> {
        let mut last_served = Owner::shared();
        while let Some(due) = self.store().next_due_cron(&last_served).await? {
            let (id, began, is_alone) = (due.id, Instant::now(), due.owner == last_served);
            last_served = due.owner.clone();
            let is_large = due.cron.as_ref().is_ok_and(|cron| object_weight(&cron.payload) >= LARGE);
            let firing = on_behalf_of(due.owner.clone(), giving_way(self.fire(due)));
            let fired = if is_large { poll_off_the_workers(firing).await } else { firing.await };
            match fired {
                // One owner's crons get half of the time, however many of them are due.
                Ok(Firing::Done) if is_alone => sleep(began.elapsed().min(LONGEST_PAUSE)).await,
                Ok(Firing::Done) => {}
                Ok(Firing::QueueFull) => {
                    tracing::warn!(cron_id = %id, "a cron's run is skipped: its owner is at `limits.queued_runs`");
                    sleep(LONGEST_PAUSE).await;
                }
                Err(outage @ StoreError::Unavailable(_)) => return Err(outage),
                Err(error) => {
                    tracing::warn!(cron_id = %id, %error, "a cron cannot fire; the others go on");
                    self.store().postpone_cron(id, RETRY_AFTER).await?;
                }
            }
        }
        Ok(self.store().time_to_next_cron().await?.unwrap_or(UNTIL_HINTED))
    }

    async fn fire(&self, DueCron { cron, now, .. }: DueCron) -> Result<Firing> {
        let cron = cron?;
        let run = match self.plan_firing(&cron).await {
            Ok(run) => Some(run),
            Err(outage @ StoreError::Unavailable(_)) => return Err(outage),
            Err(error) => {
                tracing::warn!(cron_id = %cron.id, %error, "a cron's run is skipped");
                None
            }
        };
        // Counted from now, so that the times missed while no node was up make one run, not many.
        let next_run = cron.next_after(now).ok().flatten();
        self.store().fire_cron(&cron, next_run, run.as_ref(), self.limits().queued_runs.get()).await
    }

    /// The request in a cron's payload, with its secrets opened as a client would have sent them.
    pub fn request_of_cron(&self, mut payload: Object) -> Result<RunCreate> {
        self.secrets().open_request(&mut payload)?;
        wire::read(payload.into()).map_err(StoreError::Invalid)
    }

    /// The payload is read anew each time, so that each firing's messages get ids of their own.
    async fn plan_firing(&self, cron: &Cron) -> Result<NewRun> {
        let mut request = self.request_of_cron(cron.payload.clone())?;
        request.metadata = cron.metadata.clone();
        request.metadata.insert("cron_id".to_owned(), cron.id.to_string().into());
        request.on_completion = if cron.keep_threads { OnCompletion::Keep } else { OnCompletion::Delete };
        Ok(self.plan(&Scope::of(cron.owner.clone()), cron.thread_id, request).await?.run)
    }
}
