//! Folded threads, kept so that a warm turn reads no history.

use std::sync::Arc;

use quick_cache::{Weighter, sync::Cache};

use super::node::Node;
use crate::{
    store::Result,
    thread::{EntryId, ThreadKey, ThreadState},
};

/// A state is good for exactly its head. Entry ids are never reused, so nothing needs invalidating.
pub(super) struct States(Cache<ThreadKey, Weighed, Bytes>);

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
        Self(Cache::with_weighter(64, u64::from(megabytes) << 20, Bytes))
    }

    /// Unless the thread waits for a person, which it may do for days.
    pub fn keep(&self, thread: ThreadKey, state: Arc<ThreadState>) {
        if state.pauses().next().is_some() {
            return self.forget(thread);
        }
        let weight = state.weight() as u64;
        self.0.insert(thread, Weighed(state, weight));
    }

    pub fn forget(&self, thread: ThreadKey) {
        self.0.remove(&thread);
    }
}

impl Node {
    pub async fn state_at(&self, thread: ThreadKey, head: Option<EntryId>) -> Result<Arc<ThreadState>> {
        if head.is_none() {
            return Ok(Arc::default());
        }
        let cached = self.states.0.get(&thread).map(|Weighed(state, _)| state).filter(|state| state.head <= head);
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
