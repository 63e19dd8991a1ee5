//! Folded threads, kept so that a warm turn reads no history.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};

use super::node::Node;
use crate::{
    store::{Result, Stored},
    thread::{Head, ThreadKey, ThreadState},
};

/// A thread may wait for a person for days, so only this many such are kept: the last to pause or be loaded.
const PAUSED_KEPT: usize = 64;

/// A state is good for exactly its [`Head`], which names no other state, so nothing needs invalidating.
pub(super) struct States {
    cache: Cache<ThreadKey, Weighed, Bytes>,
    /// Oldest first.
    paused: Mutex<VecDeque<ThreadKey>>,
}

#[derive(Clone)]
struct Weighed {
    head: Head,
    state: Arc<ThreadState>,
    bytes: u64,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<ThreadKey, Weighed> for Bytes {
    fn weight(&self, _: &ThreadKey, weighed: &Weighed) -> u64 {
        weighed.bytes
    }
}

impl States {
    pub fn new(megabytes: u32) -> Self {
        // Few items are estimated so that it has few shards: a thread must fit in one.
        Self { cache: Cache::with_weighter(64, u64::from(megabytes) << 20, Bytes), paused: Mutex::default() }
    }

    pub fn keep(&self, thread: ThreadKey, head: Head, state: Arc<ThreadState>) {
        let (is_paused, bytes) = (state.pauses().next().is_some(), state.weight() as u64);
        self.cache.insert(thread, Weighed { head, state, bytes });
        let mut paused = self.paused.lock();
        paused.retain(|other| *other != thread);
        if is_paused {
            paused.push_back(thread);
        }
        if paused.len() > PAUSED_KEPT
            && let Some(oldest) = paused.pop_front()
        {
            self.cache.remove(&oldest);
        }
    }

    fn get(&self, thread: ThreadKey) -> Option<(Head, Arc<ThreadState>)> {
        self.cache.get(&thread).map(|Weighed { head, state, .. }| (head, state))
    }
}

impl Node {
    /// A thread's state at a head. If that has since been rolled back or pruned, it is the newest state.
    pub async fn state_at(&self, thread: ThreadKey, head: Option<Head>) -> Result<Arc<ThreadState>> {
        let Some(head) = head else { return Ok(Arc::default()) };
        if let Some((known, state)) = self.states.get(thread).filter(|(known, _)| known.id <= head.id) {
            if known == head {
                return Ok(state);
            }
            // Most often the thread has only grown, here or on another node.
            match self.store.commits_after(thread, known).await? {
                Some(_) if known.id == head.id => return Ok(state),
                Some(newer) if let Some(grown) = newer.tree.continuing(&state, Some(head.id)) => {
                    return Ok(self.kept_if_newest(thread, &newer, grown));
                }
                _ => {}
            }
        }
        let all = self.store.commits(thread).await?;
        let state = all.tree.state_at(if all.tree.has(head.id) { Some(head.id) } else { all.tree.head() });
        Ok(self.kept_if_newest(thread, &all, state))
    }

    fn kept_if_newest(&self, thread: ThreadKey, stored: &Stored, state: ThreadState) -> Arc<ThreadState> {
        let state = Arc::new(state);
        if let Some(head) = stored.head.filter(|head| Some(head.id) == state.head) {
            self.states.keep(thread, head, state.clone());
        }
        state
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::thread::{ApprovalId, Entry, EntryId, Pause, PauseKind, Record, Stamp};

    #[test]
    fn only_the_latest_threads_to_pause_are_kept() {
        let pause = Pause { id: ApprovalId::generate(), kind: PauseKind::Budget, subagent: None, requests: Vec::new() };
        let (mut paused, states) = (ThreadState::default(), States::new(64));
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
