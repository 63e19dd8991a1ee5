//! Sweeping the chunks that no workspace needs, and this node's copies of workspaces that are not in use.

use std::time::Duration;

use tokio::time::Instant;

use super::{JobParts, job::Job, retention};
use crate::{
    fairness::giving_way,
    service::{Result, Service},
    store::Store,
};

const EVICTION_INTERVAL: Duration = Duration::from_secs(600);

pub(super) struct Workspaces {
    service: Service,
    store: Store,
    interval: Duration,
    next_eviction: Instant,
}

impl From<&JobParts> for Workspaces {
    fn from(parts: &JobParts) -> Self {
        let (service, store) = (parts.service.clone(), parts.catalog.store.clone());
        Self { service, store, interval: retention::interval(&parts.options), next_eviction: Instant::now() }
    }
}

impl Job for Workspaces {
    const NAME: &str = "workspaces";
    const PURPOSE: &str = "sweep workspaces";
    const RUNS_AT_START: bool = false;

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        if Instant::now() >= self.next_eviction {
            self.service.evict_workspaces().await;
            self.next_eviction = Instant::now() + EVICTION_INTERVAL;
        }
        let began = Instant::now();
        let has_worked = giving_way(self.sweep_some()).await?;
        // A rest as long as the batch leaves SQLite's one writer to others for half of the time.
        Ok(has_worked.then(|| began.elapsed()))
    }

    fn interval(&self) -> Option<Duration> {
        Some(self.interval)
    }
}

impl Workspaces {
    async fn sweep_some(&self) -> Result<bool> {
        let has_reviewed = self.service.review_pins().await?;
        let has_swept_chunks = self.store.sweep_chunks().await?;
        let has_swept_objects = self.store.sweep_objects().await?;
        Ok(has_reviewed || has_swept_chunks || has_swept_objects)
    }
}
