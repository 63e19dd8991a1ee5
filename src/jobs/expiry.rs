//! Deciding the approvals whose time has run out.

use std::time::Duration;

use super::{JobParts, job::Job};
use crate::{
    domain::{ErrorCode, Page},
    service::{Result, Service},
    store::Store,
};

const BATCH: usize = 50;

pub(super) struct Expiry {
    service: Service,
    store: Store,
}

impl From<&JobParts> for Expiry {
    fn from(parts: &JobParts) -> Self {
        Self { service: parts.service.clone(), store: parts.catalog.store.clone() }
    }
}

impl Job for Expiry {
    const NAME: &str = "expiry";
    const PURPOSE: &str = "expire approvals";

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        // Those that cannot be expired stay first in line, so they are read past.
        let mut page = Page { limit: BATCH, offset: 0 };
        loop {
            let soonest = self.store.next_expiries(page).await?;
            if soonest.is_empty() {
                return Ok(None);
            }
            for (id, time_left) in soonest {
                if !time_left.is_zero() {
                    return Ok(Some(time_left));
                }
                match self.service.expire_approval(&id).await {
                    Err(error) if error.is_outage() => return Err(error),
                    Err(error) if error.code != ErrorCode::NotPending => {
                        let error = error.cause();
                        tracing::warn!(%error, approval_id = %id, "cannot expire an approval; the others go on");
                        page.offset += 1;
                    }
                    // It is decided, here or by another node.
                    Ok(_) | Err(_) => {}
                }
            }
        }
    }

    async fn hinted(&mut self) {
        self.store.hints().expiries.notified().await;
    }
}
