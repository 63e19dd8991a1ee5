//! Deciding the approvals whose time has run out. Every node looks, and each is decided once.

use std::time::Duration;

use tokio::time::timeout;

use super::{Runs, UNTIL_HINTED};
use crate::{
    store::{Result, Scope, StoreError},
    thread::{ApprovalId, Timestamp},
};

const BATCH: usize = 50;

impl Runs {
    pub(super) async fn expire_approvals_for_ever(self) {
        loop {
            let wait = self.expire_due().await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot expire approvals");
                UNTIL_HINTED
            });
            timeout(wait, self.store().hints().expiries.notified()).await.ok();
        }
    }

    /// Says how long it is until the next is due.
    async fn expire_due(&self) -> Result<Duration> {
        let mut wait = UNTIL_HINTED;
        for (id, due) in self.store().next_expiries(BATCH).await? {
            let now = Timestamp::now();
            if due > now {
                return Ok(wait.min(due.since(now)));
            }
            match self.expire(&id).await {
                Ok(()) | Err(StoreError::NotPending(_) | StoreError::NotFound(_)) => wait = Duration::ZERO,
                Err(outage @ StoreError::Unavailable(_)) => return Err(outage),
                Err(error) => tracing::warn!(%error, approval_id = %id, "cannot expire an approval"),
            }
        }
        Ok(wait)
    }

    async fn expire(&self, id: &ApprovalId) -> Result<()> {
        let approval = self.store().approval(&Scope::system(), id).await?;
        self.decide(&approval, approval.pause.decisions_at_expiry(), None).await.map(drop)
    }
}
