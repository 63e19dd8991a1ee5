//! Stores the events of all this node's runs, many in one commit, apart from the path that tokens take.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::Feed;
use crate::store::{ReaderInterest, Store};

/// How long events gather, and so how far a reader on another node is behind.
const GATHER: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Relay {
    /// A feed is here at most once.
    feeds: Mutex<Vec<Arc<Feed>>>,
    enlisted: Notify,
}

impl Relay {
    pub fn enlist(&self, feed: Arc<Feed>) {
        self.feeds.lock().push(feed);
        self.enlisted.notify_one();
    }

    pub async fn run(&self, store: &Store) {
        loop {
            self.enlisted.notified().await;
            sleep(GATHER).await;
            let feeds = std::mem::take(&mut *self.feeds.lock());
            let (mut batches, mut wake, mut through) = (Vec::new(), Vec::new(), Vec::new());
            for feed in &feeds {
                let unstored = feed.unstored();
                through.push(unstored.as_ref().and_then(|(batch, _)| Some(batch.events.last()?.id)));
                if let Some((batch, interest)) = unstored {
                    batches.push(batch);
                    wake.extend((interest == ReaderInterest::Live).then_some(feed.lease.thread));
                }
            }
            let stored = if batches.is_empty() { Ok(()) } else { store.store_events(&batches, &wake).await };
            if let Err(error) = &stored {
                tracing::warn!(%error, "cannot store events; they are kept for another try");
                sleep(10 * GATHER).await;
            }
            for (feed, through) in feeds.iter().zip(through) {
                feed.mark_stored(through.filter(|_| stored.is_ok()));
            }
        }
    }
}
