//! Firing crons. Every node looks, and the database lets one of them fire each time.

use std::time::Duration;

use tokio::time::timeout;

use super::{Runs, UNTIL_HINTED};
use crate::{
    store::{Result, Scope, StoreError},
    thread::{Cron, NewRun, Object, Timestamp},
    wire::{self, OnCompletion, RunCreate},
};

const BATCH: usize = 50;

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

    /// Says how long it is until the next is due.
    async fn fire_due(&self) -> Result<Duration> {
        let mut wait = UNTIL_HINTED;
        for cron in self.store().next_crons(BATCH).await? {
            let now = Timestamp::now();
            if let Some(due) = cron.next_run.filter(|due| *due > now) {
                return Ok(wait.min(due.since(now)));
            }
            let run = match self.plan_firing(&cron).await {
                Err(outage @ StoreError::Unavailable(_)) => return Err(outage),
                planned => planned
                    .inspect_err(|error| tracing::warn!(cron_id = %cron.id, %error, "a cron's run is skipped"))
                    .ok(),
            };
            // Counted from now, so that the times missed while no node was up make one run, not many.
            match self.store().fire_cron(&cron, cron.next_after(now).ok().flatten(), run.as_ref()).await {
                Ok(()) | Err(StoreError::NotFound(_)) => wait = Duration::ZERO,
                Err(outage @ StoreError::Unavailable(_)) => return Err(outage),
                Err(error) => tracing::warn!(cron_id = %cron.id, %error, "a cron cannot fire; the others go on"),
            }
        }
        Ok(wait)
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
