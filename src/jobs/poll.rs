//! One poll for all timed work, which finds what other nodes have set up and then left, and hints those who do it.

use std::{sync::Arc, time::Duration};

use super::{JobParts, job::Job};
use crate::service::{Catalog, Result, starts_tasks};

const LONGEST_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Poll {
    interval: Duration,
    catalog: Arc<Catalog>,
}

impl From<&JobParts> for Poll {
    fn from(parts: &JobParts) -> Self {
        Self { interval: LONGEST_INTERVAL.min(parts.options.lease.0 / 2), catalog: parts.catalog.clone() }
    }
}

impl Job for Poll {
    const NAME: &str = "poll";
    const PURPOSE: &str = "look for timed work";

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        // What is due before the poll after next is told to its waiter, which times the rest itself.
        let (due, hints) = (self.catalog.store.due(2 * self.interval).await?, self.catalog.store.hints());
        // A node whose agents start no tasks would drop the notices that others' agents wait for.
        let delivers_notices = self.catalog.registry().iter().any(starts_tasks);
        let waiters = [
            (due.runs, &hints.queue),
            (due.crons, &hints.crons),
            (due.deadlines, &hints.deadlines),
            (due.deliveries, &hints.deliveries),
            (due.notices && delivers_notices, &hints.notices),
        ];
        waiters.iter().filter(|(is_due, _)| *is_due).for_each(|(_, waiter)| waiter.notify_one());
        Ok(None)
    }

    fn interval(&self) -> Option<Duration> {
        Some(self.interval)
    }
}
