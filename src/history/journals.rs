//! Reading threads' states, through the cache.

use std::sync::Arc;

use super::{
    History,
    cache::{StateCache, Weighed},
    cursor::{FoldCursor, Waypoint},
};
use crate::{
    base::{EntryId, Head, ThreadKey},
    fairness::{Held, Permit},
    store::{Commits, Result, Store},
    thread::ThreadState,
};

/// The journals of all threads. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Journals {
    store: Store,
    cache: StateCache,
}

impl Journals {
    pub fn new(store: Store, cache_mb: u32) -> Self {
        Self { store, cache: StateCache::new(cache_mb) }
    }

    /// Caches a state that its writer has at hand, so that the next turn need not fold it.
    pub fn keep(&self, thread: ThreadKey, head: Head, state: Arc<ThreadState>) {
        self.cache.keep(thread, head, state);
    }

    pub async fn history(&self, thread: ThreadKey) -> Result<History> {
        self.history_after(thread, None).await
    }

    pub(super) async fn history_after(&self, thread: ThreadKey, known: Option<EntryId>) -> Result<History> {
        let (commits, permit) = self.store.journal(thread, known).await?;
        let weight = commits.weight();
        Ok(History::new(thread, permit.hold(commits, weight), self.cache.clone()))
    }

    /// A thread's state at a head. If that has since been rolled back or pruned, it is the newest state.
    pub async fn state_at(&self, thread: ThreadKey, head: Option<Head>) -> Result<Arc<ThreadState>> {
        match self.cache.get(thread).filter(|kept| Some(kept.value.commit) == head) {
            Some(kept) => Ok(kept.value.state),
            None => Ok(Box::pin(self.held_state_at(thread, head)).await?.release()),
        }
    }

    /// The same, counted against the owner of the request at hand.
    pub async fn held_state_at(&self, thread: ThreadKey, head: Option<Head>) -> Result<Held<Arc<ThreadState>>> {
        let Some(head) = head else { return Ok(Held::default()) };
        let small = self.load(thread, head, |known| self.store.small_journal(thread, known)).await?;
        if let Some(held) = small.and_then(|state| Held::if_room(state.value, state.bytes)) {
            return Ok(held);
        }
        // Of many who want one large thread at once, the first loads it and the rest then find it kept.
        let permit = Permit::wait().await?;
        let paged = |known| async move { self.store.paged_journal(thread, known).await.map(Some) };
        let state = Box::pin(self.load(thread, head, paged)).await?;
        Ok(state.map_or_else(Held::default, |state| permit.hold(state.value, state.bytes)))
    }

    /// `None` if `read` declines to read the commits after an entry.
    async fn load<F: Future<Output = Result<Option<Commits>>>>(
        &self,
        thread: ThreadKey,
        head: Head,
        read: impl Fn(Option<EntryId>) -> F,
    ) -> Result<Option<Weighed<Arc<ThreadState>>>> {
        if let Some(Weighed { value: known, bytes }) =
            self.cache.get(thread).filter(|kept| kept.value.commit.id <= head.id)
        {
            if known.commit == head {
                return Ok(Some(Weighed { value: known.state, bytes }));
            }
            // Most often the thread has only grown, here or on another node.
            let Some(newer) = read(Some(known.commit.id)).await? else { return Ok(None) };
            let mut cursor = FoldCursor::new(newer);
            cursor.adopt(&known);
            if cursor.commits.ids().any(|id| id == head.id) && cursor.leads_to(head.id) {
                return self.fold(thread, cursor, Some(head.id)).await.map(Some);
            }
        }
        let Some(mut all) = read(None).await? else { return Ok(None) };
        let to = if all.holds(head.id).await? { Some(head.id) } else { all.head().map(|newest| newest.id) };
        let mut cursor = FoldCursor::new(all);
        self.cache.lend_to(thread, &mut cursor);
        self.fold(thread, cursor, to).await.map(Some)
    }

    /// Keeps the state too, if it is the newest.
    async fn fold(
        &self,
        thread: ThreadKey,
        mut cursor: FoldCursor,
        to: Option<EntryId>,
    ) -> Result<Weighed<Arc<ThreadState>>> {
        let state = cursor.fold_once(to).await?;
        let bytes = state.weight();
        if let Some(commit) = cursor.commits.head().filter(|head| Some(head.id) == state.head) {
            self.cache.keep_weighed(thread, Weighed { value: Waypoint { commit, state: state.clone() }, bytes });
        }
        Ok(Weighed { value: state, bytes })
    }
}
