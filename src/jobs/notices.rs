//! Telling parents that their background tasks have ended.

use std::time::Duration;

use super::{JobParts, job::Job};
use crate::{
    domain::ErrorCode,
    service::{Result, Service},
    store::Store,
};

const BATCH: usize = 100;

pub(super) struct Notices {
    service: Service,
    store: Store,
}

impl From<&JobParts> for Notices {
    fn from(parts: &JobParts) -> Self {
        Self { service: parts.service.clone(), store: parts.catalog.store.clone() }
    }
}

impl Job for Notices {
    const NAME: &str = "notices";
    const PURPOSE: &str = "wake the parents of background tasks";
    // The poll gives the first hint, and only on a node whose agents start tasks. See `Poll::delivers_notices`.
    const RUNS_AT_START: bool = false;

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        let notices = self.store.due_notices(BATCH).await?;
        for notice in &notices {
            if let Err(error) = self.service.wake_parent(notice).await {
                match error.code {
                    // The parent is gone, or another node has woken it.
                    ErrorCode::NotFound | ErrorCode::AlreadyExists => {}
                    // It is looked at again when that run ends.
                    ErrorCode::ThreadBusy => continue,
                    ErrorCode::DatabaseUnavailable => return Err(error),
                    _ => {
                        tracing::warn!(error = %error.cause(), thread_id = %notice.parent, "cannot wake a task's parent")
                    }
                }
            }
            self.store.drop_notice(notice).await?;
        }
        Ok((notices.len() == BATCH).then_some(Duration::ZERO))
    }

    async fn hinted(&mut self) {
        self.store.hints().notices.notified().await;
    }
}
