//! Deciding the approvals whose time has run out. Every node looks, and each is decided once.

use std::time::Duration;

use tokio::time::timeout;

use super::{Runs, UNTIL_HINTED};
use crate::{
    base::ApprovalId,
    domain::{Page, Scope},
    store::{Result, StoreError},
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
        // Those that cannot be expired stay first in line, so they are read past.
        let mut page = Page { limit: BATCH, offset: 0 };
        loop {
            let soonest = self.store().next_expiries(page).await?;
            if soonest.is_empty() {
                return Ok(UNTIL_HINTED);
            }
            for (id, time_left) in soonest {
                if !time_left.is_zero() {
                    return Ok(time_left);
                }
                match self.expire(&id).await {
                    Ok(()) | Err(StoreError::NotPending(_)) => {}
                    Err(outage @ StoreError::Unavailable(_)) => return Err(outage),
                    Err(error) => {
                        tracing::warn!(%error, approval_id = %id, "cannot expire an approval; the others go on");
                        page.offset += 1;
                    }
                }
            }
        }
    }

    async fn expire(&self, id: &ApprovalId) -> Result<()> {
        let approval = self.store().approval(&Scope::system(), id).await?;
        self.decide(&approval, approval.pause.decisions_at_expiry(), None).await.map(drop)
    }
}
