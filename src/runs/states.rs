//! Folded threads, kept so that a warm turn reads no history.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};

use super::node::Node;
use crate::{
    store::Result,
    thread::{EntryId, Epoch, ThreadKey, ThreadState},
};

/// A thread may wait for a person for days, so only this many such are kept: the last to pause or be loaded.
const PAUSED_KEPT: usize = 64;

/// A state is good for exactly its head. Entry ids are never reused, so nothing needs invalidating.
pub(super) struct States {
    cache: Cache<ThreadKey, Weighed, Bytes>,
    /// Oldest first.
    paused: Mutex<VecDeque<ThreadKey>>,
}

#[derive(Clone)]
struct Weighed(Arc<ThreadState>, u64);

#[derive(Clone)]
struct Bytes;

impl Weighter<ThreadKey, Weighed> for Bytes {
    fn weight(&self, _: &ThreadKey, state: &Weighed) -> u64 {
        state.1
    }
}

impl States {
    pub fn new(megabytes: u32) -> Self {
        // Few items are estimated so that it has few shards: a thread must fit in one.
        Self { cache: Cache::with_weighter(64, u64::from(megabytes) << 20, Bytes), paused: Mutex::default() }
    }

    pub fn keep(&self, thread: ThreadKey, state: Arc<ThreadState>) {
        let (is_paused, weight) = (state.pauses().next().is_some(), state.weight() as u64);
        self.cache.insert(thread, Weighed(state, weight));
        let mut paused = self.paused.lock();
        paused.retain(|other| *other != thread);
        if is_paused {
            paused.push_back(thread);
        }
        if paused.len() > PAUSED_KEPT
            && let Some(oldest) = paused.pop_front()
        {
            self.forget(oldest);
        }
    }

    /// Pruning, on any node, takes an epoch and leaves the head, whose checkpoint then has no parent.
    /// `next` is the epoch of whoever is to write after the head.
    pub fn forget_if_pruned(&self, thread: ThreadKey, head: Option<EntryId>, next: Epoch) {
        if head.is_some_and(|head| head.epoch().next() < next) {
            self.forget(thread);
        }
    }

    fn forget(&self, thread: ThreadKey) {
        self.cache.remove(&thread);
    }

    fn get(&self, thread: ThreadKey) -> Option<Arc<ThreadState>> {
        self.cache.get(&thread).map(|Weighed(state, _)| state)
    }
}

impl Node {
    pub async fn state_at(&self, thread: ThreadKey, head: Option<EntryId>) -> Result<Arc<ThreadState>> {
        if head.is_none() {
            return Ok(Arc::default());
        }
        let cached = self.states.get(thread).filter(|state| state.head <= head);
        if let Some(state) = &cached {
            if state.head == head {
                return Ok(state.clone());
            }
            // Most often the thread has only grown, here or on another node.
            let newer = self.store.commits(thread, state.head).await?;
            if let Some(grown) = newer.continuing(state, head) {
                return Ok(self.kept(thread, grown));
            }
        }
        let tree = self.store.commits(thread, None).await?;
        let state = tree.state_at(head);
        Ok(if head == tree.head() { self.kept(thread, state) } else { state.into() })
    }

    fn kept(&self, thread: ThreadKey, state: ThreadState) -> Arc<ThreadState> {
        let state = Arc::new(state);
        self.states.keep(thread, state.clone());
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::thread::{ApprovalId, Entry, Pause, PauseKind, Record};

    #[test]
    fn only_the_latest_threads_to_pause_are_kept() {
        let pause = Pause { id: ApprovalId::generate(), kind: PauseKind::Budget, subagent: None, requests: Vec::new() };
        let (mut paused, states) = (ThreadState::default(), States::new(64));
        paused.apply(EntryId(1), &Record::root(Entry::Pause(pause)));
        let (paused, resumed) = (Arc::new(paused), ThreadKey(0));

        states.keep(resumed, paused.clone());
        states.keep(resumed, Arc::default());
        (1..=1_000).for_each(|key| states.keep(ThreadKey(key), paused.clone()));

        let kept: Vec<_> = (0..=1_000).filter(|key| states.get(ThreadKey(*key)).is_some()).collect();
        assert_eq!(kept, [0].into_iter().chain(937..=1_000).collect::<Vec<_>>());
    }
}
