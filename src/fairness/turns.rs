//! A semaphore that serves owners in rotation.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::current_owner;
use crate::base::Owner;

/// A number of places, which waiting owners get in rotation however many requests each has waiting.
pub(crate) struct Turns {
    places: Arc<Semaphore>,
    per_owner: usize,
    owners: Mutex<HashMap<Owner, Weak<OwnerQueue>>>,
}

struct OwnerQueue {
    places: Arc<Semaphore>,
    /// Held while waiting for a shared place. So each owner has one waiter in that line, which makes it a rotation.
    front: tokio::sync::Mutex<()>,
}

/// One place. It is given back when dropped.
pub(crate) struct Turn {
    _shared: OwnedSemaphorePermit,
    _own: OwnedSemaphorePermit,
    _queue: Arc<OwnerQueue>,
}

impl Turns {
    /// With `total` places, of which one owner may hold `per_owner`.
    pub fn new(total: usize, per_owner: usize) -> Self {
        Self { places: Semaphore::new(total).into(), per_owner, owners: Mutex::default() }
    }

    pub fn per_owner(&self) -> usize {
        self.per_owner
    }

    /// Waits for a place for the [current owner](current_owner).
    pub async fn take(&self) -> Turn {
        let queue = self.queue_of(current_owner());
        let own = acquire(&queue.places).await;
        let front = queue.front.lock().await;
        let shared = acquire(&self.places).await;
        drop(front);
        Turn { _shared: shared, _own: own, _queue: queue }
    }

    /// Whether there is no free place for the current owner, in all or within their share.
    pub fn is_full(&self) -> bool {
        self.places.available_permits() == 0 || self.queue_of(current_owner()).places.available_permits() == 0
    }

    fn queue_of(&self, owner: Owner) -> Arc<OwnerQueue> {
        let mut owners = self.owners.lock();
        if let Some(queue) = owners.get(&owner).and_then(Weak::upgrade) {
            return queue;
        }
        if owners.len() == owners.capacity() {
            owners.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = Arc::new(OwnerQueue { places: Semaphore::new(self.per_owner).into(), front: Default::default() });
        owners.insert(owner, Arc::downgrade(&queue));
        queue
    }
}

async fn acquire(places: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    places.clone().acquire_owned().await.expect("nothing closes these semaphores")
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;
    use crate::fairness::on_behalf_of;

    #[tokio::test]
    async fn a_late_owner_does_not_wait_for_anothers_backlog() {
        let (turns, served) = (Turns::new(1, 2), Mutex::new(String::new()));
        let work = |owner: &'static str| {
            on_behalf_of(Owner::from_key(owner), async {
                let _turn = turns.take().await;
                tokio::task::yield_now().await;
                served.lock().push_str(current_owner().key());
            })
        };
        join_all(["a", "a", "a", "a", "a", "b", "b"].map(work)).await;
        assert_eq!(*served.lock(), "aababaa");
    }

    #[tokio::test]
    async fn an_owner_at_their_share_leaves_the_other_places_free() {
        let turns = Turns::new(3, 2);
        let take = |owner: &str| on_behalf_of(Owner::from_key(owner), turns.take()).now_or_never();
        let held = [take("a"), take("a"), take("a"), take("b")];
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true]);
    }
}
