//! Finishing the erasures that a request had no time for, or that a crash cut off.

use std::time::Duration;

use super::{JobParts, job::Job};
use crate::{
    fairness::{giving_way, on_behalf_of},
    service::{Erasure, Result, Service},
    store::Store,
};

const INTERVAL: Duration = Duration::from_secs(10);

const PEOPLE_AT_ONCE: usize = 100;

pub(super) struct Erasures {
    service: Service,
    store: Store,
}

impl From<&JobParts> for Erasures {
    fn from(parts: &JobParts) -> Self {
        Self { service: parts.service.clone(), store: parts.catalog.store.clone() }
    }
}

impl Job for Erasures {
    const NAME: &str = "erasures";
    const PURPOSE: &str = "finish erasing people";

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        let mut has_more = false;
        for owner in self.store.unfinished_erasures(PEOPLE_AT_ONCE).await? {
            match on_behalf_of(owner.clone(), giving_way(self.service.erase_more(&owner))).await {
                Ok(erasure) => has_more |= erasure == Erasure::UnderWay,
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => tracing::warn!(error = %error.cause(), "an erasure cannot go on; the others do"),
            }
        }
        Ok(has_more.then_some(Duration::ZERO))
    }

    fn interval(&self) -> Option<Duration> {
        Some(INTERVAL)
    }
}
