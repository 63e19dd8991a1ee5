//! Folded threads, kept so that a warm turn reads no history.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};

use super::{
    cursor::{FoldCursor, Waypoint, Waypoints},
    node::Node,
};
use crate::{
    base::{EntryId, Head, ThreadKey},
    fairness::{Held, Permit, SMALL},
    store::{Commits, Result},
    thread::ThreadState,
};

/// A thread may wait for a person for days, so only this many such are kept: the last to pause or be loaded.
const PAUSED_KEPT: usize = 64;

/// A state is good for exactly its [`Head`], which names no other state, so nothing needs invalidating.
#[derive(Clone)]
pub(super) struct StateCache(Arc<Caches>);

struct Caches {
    newest: Cache<ThreadKey, Weighed<Waypoint>, Bytes>,
    /// Oldest first.
    paused: Mutex<VecDeque<ThreadKey>>,
    /// Older states of large threads, kept apart so that reading history cannot make a turn cold.
    older: Cache<ThreadKey, Weighed<Waypoints>, Bytes>,
}

#[derive(Clone)]
struct Weighed<T> {
    value: T,
    bytes: usize,
}

#[derive(Clone)]
struct Bytes;

impl<T> Weighter<ThreadKey, Weighed<T>> for Bytes {
    fn weight(&self, _: &ThreadKey, weighed: &Weighed<T>) -> u64 {
        weighed.bytes as u64
    }
}

impl StateCache {
    pub fn new(megabytes: u32) -> Self {
        // Few items are estimated so that they have few shards: a thread must fit in one.
        let bytes = u64::from(megabytes) << 20;
        let (newest, older) = (Cache::with_weighter(64, bytes, Bytes), Cache::with_weighter(32, bytes, Bytes));
        Self(Arc::new(Caches { newest, paused: Mutex::default(), older }))
    }

    pub fn keep(&self, thread: ThreadKey, head: Head, state: Arc<ThreadState>) {
        let bytes = state.weight();
        self.keep_weighed(thread, Weighed { value: Waypoint { commit: head, state }, bytes });
    }

    fn keep_weighed(&self, thread: ThreadKey, newest: Weighed<Waypoint>) {
        let is_paused = newest.value.state.pauses().next().is_some();
        self.0.newest.insert(thread, newest);
        let mut paused = self.0.paused.lock();
        paused.retain(|other| *other != thread);
        if is_paused {
            paused.push_back(thread);
        }
        if paused.len() > PAUSED_KEPT
            && let Some(oldest) = paused.pop_front()
        {
            self.0.newest.remove(&oldest);
        }
    }

    fn get(&self, thread: ThreadKey) -> Option<Weighed<Waypoint>> {
        self.0.newest.get(&thread)
    }

    pub fn keep_waypoints(&self, thread: ThreadKey, waypoints: &Waypoints) {
        // The cache takes nothing that would all but fill it.
        let fitting = waypoints.within(self.0.older.capacity() as usize / 8 * 7);
        self.0.older.insert(thread, Weighed { bytes: fitting.weight().max(SMALL), value: fitting });
    }

    /// Offers a folder all the states of its thread that are kept.
    pub fn lend_to(&self, thread: ThreadKey, cursor: &mut FoldCursor) {
        if let Some(older) = self.0.older.get(&thread) {
            cursor.adopt_all(&older.value);
        }
        if let Some(newest) = self.get(thread) {
            cursor.adopt(&newest.value);
        }
    }
}

impl Node {
    /// A thread's state at a head. If that has since been rolled back or pruned, it is the newest state.
    pub async fn state_at(&self, thread: ThreadKey, head: Option<Head>) -> Result<Arc<ThreadState>> {
        match self.states.get(thread).filter(|kept| Some(kept.value.commit) == head) {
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
            self.states.get(thread).filter(|kept| kept.value.commit.id <= head.id)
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
        self.states.lend_to(thread, &mut cursor);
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
            self.states.keep_weighed(thread, Weighed { value: Waypoint { commit, state: state.clone() }, bytes });
        }
        Ok(Weighed { value: state, bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::{ApprovalId, Stamp},
        thread::{Entry, Pause, PauseKind, Record},
    };

    #[test]
    fn only_the_latest_threads_to_pause_are_kept() {
        let pause = Pause { id: ApprovalId::generate(), kind: PauseKind::Budget, subagent: None, requests: Vec::new() };
        let (mut paused, states) = (ThreadState::default(), StateCache::new(64));
        paused.apply(EntryId(1), &Record::root(Entry::Pause(pause)));
        let (paused, resumed) = (Arc::new(paused), ThreadKey(0));
        let head = Head { id: EntryId(1), stamp: Stamp::generate() };

        states.keep(resumed, head, paused.clone());
        states.keep(resumed, head, Arc::default());
        (1..=1_000).for_each(|key| states.keep(ThreadKey(key), head, paused.clone()));

        let kept: Vec<_> = (0..=1_000).filter(|key| states.get(ThreadKey(*key)).is_some()).collect();
        assert_eq!(kept, [0].into_iter().chain(937..=1_000).collect::<Vec<_>>());
    }
}
