//! Resolving the waits whose time has come, and queueing another run for each resolution that has lost its own.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::{JobParts, job::Job};
use crate::{
    base::{Owner, WaitId},
    domain::{ErrorCode, Page},
    service::{Result, Service},
    store::Store,
};

const BATCH: usize = 200;

/// Resolutions compete for connections with the runs that they start. With few under way, the last would wait for
/// nearly all those runs.
const AT_ONCE: usize = 32;

pub(super) struct Deadlines {
    service: Service,
    store: Store,
}

impl From<&JobParts> for Deadlines {
    fn from(parts: &JobParts) -> Self {
        Self { service: parts.service.clone(), store: parts.catalog.store.clone() }
    }
}

impl Job for Deadlines {
    const NAME: &str = "deadlines";
    const PURPOSE: &str = "resolve the waits whose time has come";

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        let more_are_owed = self.replace_lost_runs().await?;
        let next_deadline = self.resolve_due().await?;
        Ok(more_are_owed.then_some(Duration::ZERO).or(next_deadline))
    }

    async fn hinted(&mut self) {
        self.store.hints().deadlines.notified().await;
    }
}

impl Deadlines {
    /// Gives the time until the next deadline.
    async fn resolve_due(&self) -> Result<Option<Duration>> {
        // Those that cannot be resolved stay first in line, so they are read past.
        let mut page = Page { limit: BATCH, offset: 0 };
        loop {
            let soonest = self.store.next_deadlines(page).await?;
            let (due, later): (Vec<_>, Vec<_>) = soonest.into_iter().partition(|(_, time_left)| time_left.is_zero());
            if due.is_empty() {
                return Ok(later.first().map(|(_, time_left)| *time_left));
            }
            let is_backlog = due.len() == BATCH;
            page.offset += self.resolve_each(due.into_iter().map(|(id, _)| id).collect()).await?;
            if is_backlog {
                self.serve_each_owner().await?;
            }
        }
    }

    /// Resolves some of each owner's, so that nobody's timer waits behind thousands of another's.
    async fn serve_each_owner(&self) -> Result<()> {
        let mut served = Owner::shared();
        loop {
            let (mut owners, due): (Vec<_>, _) = self.store.due_waits_after(&served, BATCH).await?.into_iter().unzip();
            let Some(last) = owners.pop() else { return Ok(()) };
            self.resolve_each(due).await?;
            served = last;
        }
    }

    /// Gives the number of those that are still pending.
    async fn resolve_each(&self, due: Vec<WaitId>) -> Result<usize> {
        let (mut resolving, mut left) = (stream::iter(due).map(|id| self.resolve(id)).buffer_unordered(AT_ONCE), 0);
        while let Some(is_resolved) = resolving.next().await {
            left += usize::from(!is_resolved?);
        }
        Ok(left)
    }

    /// Says whether it is no longer pending.
    async fn resolve(&self, id: WaitId) -> Result<bool> {
        match self.service.reach_deadline(&id).await {
            Err(error) if error.is_outage() => Err(error),
            // Unless another node was first.
            Err(error) if error.code != ErrorCode::NotPending => {
                tracing::warn!(error = error.cause(), wait_id = %id, "cannot resolve a wait that is due; the others go on");
                Ok(false)
            }
            Ok(_) | Err(_) => Ok(true),
        }
    }

    /// Says whether there may be more.
    async fn replace_lost_runs(&self) -> Result<bool> {
        let owed = self.store.waits_owed_a_run(BATCH).await?;
        for id in &owed {
            match self.service.resume_again(id).await {
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => {
                    tracing::warn!(error = error.cause(), wait_id = %id, "cannot queue a run for a resolved wait");
                    self.store.shelve_resolution(id).await?;
                }
                Ok(_) => {}
            }
        }
        Ok(owed.len() == BATCH)
    }
}
