//! Dropping what has expired: threads, events, items, cached replies and audit entries.

use std::time::Duration;

use super::{JobParts, job::Job};
use crate::{
    base::ThreadKey,
    config::RunsOptions,
    domain::ErrorCode,
    fairness::giving_way,
    service::{Result, Service},
    store::Store,
};

const LONGEST_INTERVAL: Duration = Duration::from_secs(10);

const BATCH: usize = 200;

/// A sweep ends after this many batches, in case another node holds the same threads each time.
const MAX_BATCHES: usize = 50;

/// How long a thread that cannot be expired is left alone.
const RETRY_AFTER: Duration = Duration::from_secs(600);

pub(super) struct Retention {
    service: Service,
    store: Store,
    keep_events: Duration,
    keep_failed: Duration,
    keep_audit: Duration,
    interval: Duration,
}

/// Between two sweeps.
pub(super) fn interval(options: &RunsOptions) -> Duration {
    Duration::from_secs(options.keep_events.into()).clamp(Duration::from_secs(1), LONGEST_INTERVAL)
}

impl From<&JobParts> for Retention {
    fn from(parts: &JobParts) -> Self {
        Self {
            service: parts.service.clone(),
            store: parts.catalog.store.clone(),
            keep_events: Duration::from_secs(parts.options.keep_events.into()),
            keep_failed: Duration::from_secs(parts.options.keep_failed.into()),
            keep_audit: parts.audit.keep(),
            interval: interval(&parts.options),
        }
    }
}

impl Job for Retention {
    const NAME: &str = "retention";
    const PURPOSE: &str = "drop what has expired";
    const RUNS_AT_START: bool = false;

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        giving_way(self.sweep()).await?;
        Ok(None)
    }

    fn interval(&self) -> Option<Duration> {
        Some(self.interval)
    }
}

impl Retention {
    async fn sweep(&self) -> Result<()> {
        for _ in 0..MAX_BATCHES {
            let expired = self.store.expired_threads(self.keep_events, BATCH).await?;
            for key in &expired {
                self.expire(*key).await?;
            }
            if expired.len() < BATCH {
                break;
            }
        }
        self.store.drop_old_audit_entries(self.keep_audit).await?;
        Ok(self.store.sweep(self.keep_events).await?)
    }

    async fn expire(&self, key: ThreadKey) -> Result<()> {
        let Err(error) = self.service.expire_thread(key, self.keep_failed).await else { return Ok(()) };
        match error.code {
            ErrorCode::ThreadBusy | ErrorCode::NotFound => Ok(()),
            ErrorCode::DatabaseUnavailable => Err(error),
            _ => {
                tracing::warn!(error = %error.cause(), thread_key = key.0, "cannot expire a thread; the others go on");
                Ok(self.store.postpone_expiry(key, RETRY_AFTER).await?)
            }
        }
    }
}
