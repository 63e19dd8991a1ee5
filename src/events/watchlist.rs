//! The polls that stand behind the hints of all this node's readers, so that an idle reader asks nothing itself.

use std::{collections::HashMap, hash::Hash, time::Duration};

use tokio::time::sleep;

use super::Events;
use crate::{
    base::{ThreadId, ThreadKey},
    store::{Result, Watchers},
};

/// How late a reader is when a hint was lost, or cannot pass a pooler.
const THREAD_POLL: Duration = Duration::from_millis(500);

/// No hint tells of a new thread, so this is how late its first reader is.
const CREATION_POLL: Duration = Duration::from_millis(250);

/// This many take the database a few milliseconds, which is as long as it can keep a core from a turn.
const KEYS_PER_QUERY: usize = 1_000;

#[derive(Default)]
pub(super) struct Watchlist {
    /// The threads of which someone reads every run. These subscriptions only say so, and wake no one.
    pub followed: Watchers<ThreadKey>,
    /// The threads that someone expects to be created.
    pub awaited: Watchers<ThreadId>,
}

impl Events {
    pub async fn poll_threads(&self) {
        let look = |threads: Vec<ThreadKey>| async move {
            let found = self.store.activity(&threads).await?;
            let to_renew = found.iter().filter(|it| it.watch_is_due && self.watchlist.followed.has(it.thread));
            let to_renew: Vec<_> = to_renew.map(|it| it.thread).collect();
            if !to_renew.is_empty() {
                self.store.watch_threads(&to_renew).await?;
            }
            Ok(found.into_iter().map(|it| (it.thread, it.activity)).collect())
        };
        let mut seen = HashMap::new();
        loop {
            // A thread that is new here may have been deleted since its reader looked, so that wakes the reader too.
            poll(&self.store.hints().threads, THREAD_POLL, look, &mut seen, |_| true).await;
        }
    }

    pub async fn poll_awaited_threads(&self) {
        let look = |threads: Vec<ThreadId>| async move { self.store.keys_of(&threads).await };
        let mut seen = HashMap::new();
        loop {
            poll(&self.watchlist.awaited, CREATION_POLL, look, &mut seen, Option::is_some).await;
        }
    }
}

/// Looks once at all that is watched, and wakes those whose key has another value than was `seen`.
/// `wakes_at_first` decides about a key that has not been seen before.
async fn poll<K: Copy + Eq + Hash, V: PartialEq, F: Future<Output = Result<Vec<(K, V)>>>>(
    watchers: &Watchers<K>,
    pause: Duration,
    look: impl Fn(Vec<K>) -> F,
    seen: &mut HashMap<K, Option<V>>,
    wakes_at_first: impl Fn(&Option<V>) -> bool,
) {
    sleep(pause).await;
    let keys = watchers.keys();
    let mut values = HashMap::new();
    for chunk in keys.chunks(KEYS_PER_QUERY) {
        match look(chunk.to_vec()).await {
            Ok(found) => values.extend(found),
            Err(error) => return tracing::debug!(%error, "cannot look at the threads that readers wait for"),
        }
    }
    let before = std::mem::take(seen);
    for key in keys {
        let value = values.remove(&key);
        if before.get(&key).map_or_else(|| wakes_at_first(&value), |before| *before != value) {
            watchers.wake(key);
        }
        seen.insert(key, value);
    }
    if seen.is_empty() {
        watchers.subscribed().await;
    }
}
