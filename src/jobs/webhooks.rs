//! Delivering webhooks at least once, so that a receiver that hangs delays only its own.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    task::{self, JoinSet},
    time::{Instant, timeout},
};

use super::{
    JobParts,
    job::Job,
    webhook_request::{Undelivered, send},
};
use crate::{
    fairness::{Allowance, giving_way},
    service::{Catalog, Result},
    store::{Delivery, Receiver},
};

/// How many may be in flight in each of a receiver's [groups](Receiver::groups). The config's list of
/// addresses bounds the origins, and so the sum.
const AT_ONCE: [usize; 3] = [256, 64, 32];

/// If this node dies in mid-delivery, another tries after this long.
const HOLD: Duration = Duration::from_secs(30);

/// The waits double from a second to an hour, so the last attempt is about a day after the first.
const MAX_ATTEMPTS: u32 = 36;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub(super) struct Webhooks {
    catalog: Arc<Catalog>,
    /// Tasks, since an attempt may hold the database connection that taking more has to wait for.
    attempts: JoinSet<Option<Duration>>,
    /// Where each of those goes.
    receivers: HashMap<task::Id, Receiver>,
    /// The bytes of the large bodies that are being sent for each owner.
    bodies: Allowance,
    /// The soonest time at which an attempt that failed here is to be made again.
    next_retry: Option<Instant>,
}

impl From<&JobParts> for Webhooks {
    fn from(parts: &JobParts) -> Self {
        Self {
            catalog: parts.catalog.clone(),
            attempts: JoinSet::new(),
            receivers: HashMap::new(),
            bodies: Allowance::new(parts.catalog.limits.memory_bytes() / 4),
            next_retry: None,
        }
    }
}

impl Job for Webhooks {
    const NAME: &str = "webhooks";
    const PURPOSE: &str = "read the webhooks that are due";

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        self.next_retry = self.next_retry.filter(|due| *due > Instant::now());
        self.start_due().await?;
        Ok(self.next_retry.map(|due| due.saturating_duration_since(Instant::now())))
    }

    /// An attempt that ends makes room for another.
    async fn hinted(&mut self) {
        tokio::select! {
            Some(ended) = self.attempts.join_next_with_id() => {
                let (task, retry_in) = ended.unwrap_or_else(|panic| (panic.id(), None));
                self.receivers.remove(&task);
                let retry_at = retry_in.map(|wait| Instant::now() + wait);
                self.next_retry = self.next_retry.into_iter().chain(retry_at).min();
            }
            () = self.catalog.store.hints().deliveries.notified() => {}
        }
    }
}

impl Webhooks {
    /// Goes through the receivers that are owed something. One that hangs fills only its own groups.
    async fn start_due(&mut self) -> Result<()> {
        let mut passed: Option<String> = None;
        while let Some(receiver) = self.catalog.store.next_receiver(passed.as_deref()).await? {
            let room = receiver.groups().zip(AT_ONCE).map(|(group, most)| most.saturating_sub(self.in_flight(group)));
            if let Some(room @ 1..) = room.min() {
                for delivery in self.catalog.store.take_deliveries(&receiver, room, HOLD).await? {
                    let attempt = attempt(self.catalog.clone(), self.bodies.clone(), delivery);
                    let task = self.attempts.spawn(giving_way(attempt));
                    self.receivers.insert(task.id(), receiver.clone());
                }
            }
            let full = receiver.groups().zip(AT_ONCE).find(|(group, most)| self.in_flight(group) >= *most);
            passed = Some(full.map_or(receiver.as_str(), |(group, _)| group).to_owned());
        }
        Ok(())
    }

    fn in_flight(&self, group: &str) -> usize {
        self.receivers.values().filter(|receiver| receiver.as_str().starts_with(group)).count()
    }
}

/// Says when the next attempt is due, if there is to be one.
async fn attempt(catalog: Arc<Catalog>, bodies: Allowance, delivery: Delivery) -> Option<Duration> {
    let Delivery { id, attempts, .. } = delivery;
    let sent = timeout(HOLD, send(&catalog, &bodies, &delivery)).await;
    let retry_in = match sent.unwrap_or_else(|_| Err("it could not be sent in time".to_owned().into())) {
        Ok(()) => None,
        Err(Undelivered::Gone) => {
            tracing::warn!(%id, attempts, "a webhook's receiver answered 410 Gone, so it is not sent again");
            None
        }
        Err(Undelivered::Failed { cause, .. }) if attempts >= MAX_ATTEMPTS => {
            tracing::error!(%id, attempts, cause, "giving up on a webhook");
            None
        }
        Err(Undelivered::Failed { cause, retry_after }) => {
            tracing::warn!(%id, attempts, cause, "a webhook failed, and will be sent again");
            let backoff = Duration::from_secs(1 << attempts.saturating_sub(1).min(12));
            Some(backoff.max(retry_after.unwrap_or_default()).min(LONGEST_WAIT))
        }
    };
    let noted = match retry_in {
        Some(wait) => catalog.store.retry_delivery(id, wait).await,
        None => catalog.store.drop_delivery(id).await,
    };
    noted.inspect_err(|error| tracing::warn!(%id, %error, "a webhook may be sent again")).ok().and(retry_in)
}
