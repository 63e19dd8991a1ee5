//! Those who wait for something to happen to one thread among many.

use std::{collections::HashMap, hash::Hash};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub(crate) struct Watchers<K> {
    by_key: Mutex<HashMap<K, watch::Sender<()>>>,
    subscribed: Notify,
}

impl<K> Default for Watchers<K> {
    fn default() -> Self {
        Self { by_key: Mutex::default(), subscribed: Notify::new() }
    }
}

impl<K: Copy + Eq + Hash> Watchers<K> {
    /// Subscribe before querying, so that a change between the two is not missed.
    pub fn subscribe(&self, key: K) -> watch::Receiver<()> {
        let mut by_key = self.by_key.lock();
        if by_key.len() == by_key.capacity() {
            by_key.retain(|_, watchers| !watchers.is_closed());
        }
        self.subscribed.notify_one();
        by_key.entry(key).or_default().subscribe()
    }

    pub fn wake(&self, key: K) {
        if let Some(watchers) = self.by_key.lock().get(&key) {
            watchers.send_replace(());
        }
    }

    pub fn has(&self, key: K) -> bool {
        self.by_key.lock().get(&key).is_some_and(|watchers| !watchers.is_closed())
    }

    /// The keys that someone waits for.
    pub fn keys(&self) -> Vec<K> {
        let mut by_key = self.by_key.lock();
        by_key.retain(|_, watchers| !watchers.is_closed());
        by_key.keys().copied().collect()
    }

    /// Waits for the next subscription, or not at all if there has been one since the last call.
    pub async fn subscribed(&self) {
        self.subscribed.notified().await;
    }
}
