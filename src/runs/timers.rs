//! One poll for all timed work, which finds what other nodes have set up and then left.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{node::Node, notices};

const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(super) async fn poll_for_ever(node: Arc<Node>) {
    let (hints, has_parents) = (node.store.hints(), node.registry.iter().any(notices::starts_tasks));
    let pause = LONGEST_PAUSE.min(node.lease() / 2);
    loop {
        // What is due before the poll after next is told to its waiter, which times the rest itself.
        let due = node.store.due(2 * pause).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot look for timed work");
            Default::default()
        });
        let waiters = [
            (due.runs, &hints.queue),
            (due.crons, &hints.crons),
            (due.expiries, &hints.expiries),
            (due.deliveries, &hints.deliveries),
            // A node whose agents start no tasks would drop the notices that others' agents wait for.
            (due.notices && has_parents, &node.notices_due),
        ];
        waiters.iter().filter(|(is_due, _)| *is_due).for_each(|(_, waiter)| waiter.notify_one());
        sleep(pause).await;
    }
}
