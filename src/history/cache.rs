//! Folded threads, kept so that a warm turn reads no history.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};

use super::cursor::{FoldCursor, Waypoint, Waypoints};
use crate::{
    base::{Head, ThreadKey},
    fairness::SMALL,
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
pub(super) struct Weighed<T> {
    pub value: T,
    pub bytes: usize,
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

    pub fn keep_weighed(&self, thread: ThreadKey, newest: Weighed<Waypoint>) {
        let is_paused = newest.value.state.is_held_up();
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

    pub fn get(&self, thread: ThreadKey) -> Option<Weighed<Waypoint>> {
        self.0.newest.get(&thread)
    }

    pub fn keep_waypoints(&self, thread: ThreadKey, waypoints: &Waypoints) {
        // The cache takes nothing that would all but fill it.
        let fitting = waypoints.within(self.0.older.capacity() as usize / 8 * 7);
        self.0.older.insert(thread, Weighed { bytes: fitting.weight().max(SMALL), value: fitting });
    }

    /// Offers a cursor all the states of its thread that are kept.
    pub fn lend_to(&self, thread: ThreadKey, cursor: &mut FoldCursor) {
        if let Some(older) = self.0.older.get(&thread) {
            cursor.adopt_all(&older.value);
        }
        if let Some(newest) = self.get(thread) {
            cursor.adopt(&newest.value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::{EntryId, Stamp},
        thread::{Approval, ApprovalKind, Entry, Record, Subject, Wait},
    };

    #[test]
    fn only_the_latest_threads_to_pause_are_kept() {
        let wait = Wait::new(None, Subject::Approval(Approval { kind: ApprovalKind::Budget, requests: Vec::new() }));
        let (mut paused, states) = (ThreadState::default(), StateCache::new(64));
        paused.apply(EntryId(1), &Record::root(Entry::Wait(wait)));
        let (paused, resumed) = (Arc::new(paused), ThreadKey(0));
        let head = Head { id: EntryId(1), stamp: Stamp::generate() };

        states.keep(resumed, head, paused.clone());
        states.keep(resumed, head, Arc::default());
        (1..=1_000).for_each(|key| states.keep(ThreadKey(key), head, paused.clone()));

        let kept: Vec<_> = (0..=1_000).filter(|key| states.get(ThreadKey(*key)).is_some()).collect();
        assert_eq!(kept, [0].into_iter().chain(937..=1_000).collect::<Vec<_>>());
    }
}
