//! Making the threads of an earlier release searchable by their first message. A migration cannot, since it takes
//! a fold of each journal.

use std::time::Duration;

use super::{JobParts, job::Job};
use crate::{
    fairness::{giving_way, on_behalf_of},
    history::Journals,
    service::Result,
    store::{Store, StoreError},
};

const THREADS_AT_ONCE: usize = 50;

/// Nobody waits for this work, so it leaves most of the time to requests.
const REST: Duration = Duration::from_millis(250);

const RETRY: Duration = Duration::from_secs(60);

pub(super) struct FirstWords {
    store: Store,
    journals: Journals,
    is_done: bool,
}

impl From<&JobParts> for FirstWords {
    fn from(parts: &JobParts) -> Self {
        let store = parts.catalog.store.clone();
        // With no cache, since old threads would push those in use out of the node's.
        Self { journals: Journals::new(store.clone(), 0), store, is_done: false }
    }
}

impl Job for FirstWords {
    const NAME: &str = "first words";
    const PURPOSE: &str = "make old threads searchable";

    async fn run_once(&mut self) -> Result<Option<Duration>> {
        let threads = self.store.threads_without_first_words(THREADS_AT_ONCE).await?;
        let has_more = threads.len() == THREADS_AT_ONCE;
        for thread in threads {
            let loading = giving_way(self.journals.state_at(thread.key, thread.head));
            let state = match on_behalf_of(thread.owner, loading).await {
                Ok(state) => state,
                Err(outage @ StoreError::Unavailable(_)) => return Err(outage.into()),
                Err(error) => {
                    tracing::warn!(%error, "a thread will not be found by its first message until it runs again");
                    Default::default()
                }
            };
            self.store.fill_in_first_words(thread.key, &state).await?;
        }
        self.is_done = !has_more;
        Ok(has_more.then_some(REST))
    }

    fn interval(&self) -> Option<Duration> {
        (!self.is_done).then_some(RETRY)
    }
}
