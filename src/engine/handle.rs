//! How the node steers a worker: orders to stop, and news from the run's row.

use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::Node;
use crate::{
    agent::Execution,
    base::Owner,
    domain::CancelAction,
    events::Feed,
    store::{Appended, Claim, Lease, Signal},
};

/// What a worker is told to do. A later variant overrides an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Work,
    HandBack,
    Interrupt,
    RollBack,
    /// The run is no longer this worker's.
    Abandon,
}

impl From<CancelAction> for Order {
    fn from(action: CancelAction) -> Self {
        match action {
            CancelAction::Interrupt => Self::Interrupt,
            CancelAction::Rollback => Self::RollBack,
        }
    }
}

/// The node's hold on a worker.
pub(super) struct WorkerHandle {
    pub lease: Lease,
    pub owner: Owner,
    pub feed: Arc<Feed>,
    /// A model's reply or a call's result has been committed.
    pub progressed: Notify,
    /// Set once the agent is about to work.
    pub execution: OnceLock<Weak<Execution>>,
    /// Cancelled when the attempt is over.
    pub ended: CancellationToken,
    order: watch::Sender<Order>,
    /// How many inputs the run is known to have been steered with.
    steered: AtomicUsize,
}

impl WorkerHandle {
    pub fn new(claim: &Claim, node: &Node) -> Self {
        let memory = node.capacity.memory.open(&claim.run.owner);
        let handle = Self {
            lease: claim.lease,
            owner: claim.run.owner.clone(),
            feed: node.events.open_feed(claim, memory),
            progressed: Notify::new(),
            execution: OnceLock::new(),
            ended: CancellationToken::new(),
            order: watch::Sender::new(Order::Work),
            steered: 0.into(),
        };
        handle.signal(claim.signal);
        handle
    }

    pub fn signal(&self, signal: Signal) {
        self.feed.raise_interest(signal.interest);
        self.heed(Appended::Yes { cancel: signal.cancel, steered: signal.steered });
    }

    /// Takes note of what a write has found in the run's row.
    pub fn heed(&self, appended: Appended) {
        if let Appended::Yes { cancel, steered } = appended {
            self.steered.fetch_max(steered, Ordering::Relaxed);
            self.order(cancel.map_or(Order::Work, Order::from));
        }
    }

    pub fn steered(&self) -> usize {
        self.steered.load(Ordering::Relaxed)
    }

    pub fn order(&self, order: Order) {
        self.order.send_if_modified(|standing| {
            let overrides = order > *standing;
            *standing = order.max(*standing);
            overrides
        });
    }

    pub fn is_ordered_to_stop(&self) -> bool {
        *self.order.borrow() != Order::Work
    }

    pub async fn ordered_to_stop(&self) -> Order {
        self.order.subscribe().wait_for(|order| *order != Order::Work).await.map_or(Order::Abandon, |order| *order)
    }
}
