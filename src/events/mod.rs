//! What runs tell their readers: the live feeds of this node's runs, the relay that stores them for other
//! nodes, and readers that follow a run wherever it executes.

mod approval_reader;
mod ending;
mod feed;
mod queue;
mod reader;
mod relay;
mod replay;
mod thread_reader;
mod watchlist;

use std::{collections::HashMap, sync::Arc};

use self::{approval_reader::ApprovalFeed, relay::Relay, watchlist::Watchlist};
pub(crate) use approval_reader::ApprovalReader;
pub(crate) use feed::{Feed, Tap};
use parking_lot::Mutex;
pub(crate) use reader::{ReadFrom, Reader, Reading};
pub(crate) use thread_reader::{AwaitedThread, ThreadFrom, ThreadReader};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    base::RunId,
    fairness::Charge,
    history::Journals,
    store::{Claim, Result, Store, StoreError},
};

/// All that one node knows of runs' events.
pub(crate) struct Events {
    store: Store,
    journals: Journals,
    /// Of the runs that execute here.
    feeds: Mutex<HashMap<RunId, Arc<Feed>>>,
    relay: Arc<Relay>,
    watchlist: Watchlist,
    approvals: ApprovalFeed,
    /// Ends every reader that waits.
    stopped: CancellationToken,
}

impl Events {
    pub fn new(store: Store, journals: Journals, stopped: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            store,
            journals,
            feeds: Mutex::default(),
            relay: Arc::default(),
            watchlist: Watchlist::default(),
            approvals: ApprovalFeed::default(),
            stopped,
        })
    }

    /// The feed for a run that is about to execute here. It replaces that of any earlier claim.
    pub fn open_feed(&self, claim: &Claim, memory: Charge) -> Arc<Feed> {
        let is_first = claim.first_epoch == claim.lease.epoch;
        let feed = Feed::new(claim.lease, is_first, self.relay.clone(), memory);
        self.feeds.lock().insert(claim.lease.run, feed.clone());
        feed
    }

    /// Forgets the feed before it wakes the readers, so that they go on from the database.
    pub fn close_feed(&self, feed: &Arc<Feed>) {
        let mut feeds = self.feeds.lock();
        if feeds.get(&feed.lease.run).is_some_and(|current| Arc::ptr_eq(current, feed)) {
            feeds.remove(&feed.lease.run);
        }
        drop(feeds);
        feed.close();
    }

    /// Stores events for as long as it is polled.
    pub async fn relay(&self) {
        self.relay.run(&self.store).await;
    }

    fn feed_of(&self, run: RunId) -> Option<Arc<Feed>> {
        self.feeds.lock().get(&run).cloned()
    }

    /// Waits for a hint. A shared poll stands behind each, so there is no need to look sooner.
    async fn wait_for_hint(&self, hints: &mut watch::Receiver<()>) -> Result<()> {
        let waited = self.stopped.run_until_cancelled(hints.changed()).await;
        waited.map(drop).ok_or(StoreError::ShuttingDown)
    }
}
