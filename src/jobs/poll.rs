//! One poll for all timed work, which finds what other nodes have set up and then left, and hints those who do it.

use std::time::Duration;

use super::{JobParts, job::Job};
use crate::{
    service::{Result, starts_tasks},
    store::Store,
};

const LONGEST_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Poll {
    store: Store,
    interval: Duration,
    /// A node whose agents start no tasks would drop the notices that others' agents wait for.
    delivers_notices: bool,
}

impl From<&JobParts> for Poll {
    fn from(parts: &JobParts) -> Self {
        Self {
            store: parts.catalog.store.clone(),
            interval: LONGEST_INTERVAL.min(parts.options.lease.0 / 2),
            delivers_notices: parts.catalog.registry.iter().any(starts_tasks),
        }
    }
}

impl Job for Poll {
    const NAME: &str = "poll";
    const PURPOSE: &str = "look for timed work";

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        // What is due before the poll after next is told to its waiter, which times the rest itself.
        let (due, hints) = (self.store.due(2 * self.interval).await?, self.store.hints());
        let waiters = [
            (due.runs, &hints.queue),
            (due.crons, &hints.crons),
            (due.deadlines, &hints.deadlines),
            (due.deliveries, &hints.deliveries),
            (due.notices && self.delivers_notices, &hints.notices),
        ];
        waiters.iter().filter(|(is_due, _)| *is_due).for_each(|(_, waiter)| waiter.notify_one());
        Ok(None)
    }

    fn interval(&self) -> Option<Duration> {
        Some(self.interval)
    }
}
