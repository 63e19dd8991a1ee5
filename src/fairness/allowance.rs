//! How much of something, such as bytes of memory, each owner holds.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::base::Owner;

/// A limit that applies to each owner separately. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Allowance(Arc<Ledger>);

struct Ledger {
    limit: usize,
    /// An owner who holds nothing has no entry.
    held: Mutex<HashMap<Owner, usize>>,
    /// Some owner has dropped below the limit.
    freed: Notify,
}

/// A part of what one owner holds. It is given back when dropped.
pub(crate) struct Charge {
    ledger: Arc<Ledger>,
    owner: Owner,
    amount: usize,
}

impl Allowance {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Ledger { limit, held: Mutex::default(), freed: Notify::new() }))
    }

    /// A charge of nothing so far.
    pub fn open(&self, owner: &Owner) -> Charge {
        Charge { ledger: self.0.clone(), owner: owner.clone(), amount: 0 }
    }

    pub fn is_spent_by(&self, owner: &Owner) -> bool {
        self.0.held.lock().get(owner).is_some_and(|held| *held >= self.0.limit)
    }

    /// Completes when some owner has dropped below the limit. It counts from this call, not from the first poll.
    pub fn freed(&self) -> impl Future<Output = ()> {
        self.0.freed.notified()
    }

    /// The owners who hold as much as they may.
    pub fn spenders(&self) -> Vec<Owner> {
        let held = self.0.held.lock();
        held.iter().filter(|(_, held)| **held >= self.0.limit).map(|(owner, _)| owner.clone()).collect()
    }

    /// The most that can be given to any one owner who is below the limit, without taking them past it.
    pub fn least_left(&self) -> usize {
        let held = self.0.held.lock();
        self.0.limit - held.values().filter(|held| **held < self.0.limit).max().unwrap_or(&0)
    }

    /// Waits until the owner is below the limit, and then charges them. They may pass the limit by this
    /// one amount, so that nothing is too large to ever get its turn.
    pub async fn reserve(&self, owner: &Owner, amount: usize) -> Charge {
        let mut charge = self.open(owner);
        loop {
            let freed = self.0.freed.notified();
            if charge.grow_if(amount, |held| held < self.0.limit) {
                return charge;
            }
            freed.await;
        }
    }
}

impl Charge {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Adds to it, unless that would take the owner past the limit.
    #[must_use]
    pub fn try_grow(&mut self, more: usize) -> bool {
        let limit = self.ledger.limit;
        self.grow_if(more, |held| held.saturating_add(more) <= limit)
    }

    /// Sets it to what is really held, whatever the limit.
    pub fn set(&mut self, amount: usize) {
        let mut ledger = self.ledger.held.lock();
        let before = ledger.get(&self.owner).copied().unwrap_or(0);
        let after = before - self.amount + amount;
        match after {
            0 => ledger.remove(&self.owner),
            _ => ledger.insert(self.owner.clone(), after),
        };
        self.amount = amount;
        if (after..=before).contains(&self.ledger.limit) {
            self.ledger.freed.notify_waiters();
        }
    }

    fn grow_if(&mut self, more: usize, allows: impl FnOnce(usize) -> bool) -> bool {
        let mut ledger = self.ledger.held.lock();
        let held = ledger.get(&self.owner).copied().unwrap_or(0);
        let allowed = allows(held);
        if allowed {
            ledger.insert(self.owner.clone(), held + more);
            self.amount += more;
        }
        allowed
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn an_owner_over_the_limit_waits_for_their_own_charges_alone() {
        let (allowance, ann, bob) = (Allowance::new(10), Owner::from_key("ann"), Owner::from_key("bob"));
        let large = allowance.reserve(&ann, 25).await;
        let mut next = Box::pin(allowance.reserve(&ann, 1));

        assert!((&mut next).now_or_never().is_none());
        assert!(allowance.reserve(&bob, 1).now_or_never().is_some());
        assert_eq!(allowance.spenders(), std::slice::from_ref(&ann));
        drop(large);
        assert!(next.now_or_never().is_some_and(|mut charge| charge.try_grow(9) && !charge.try_grow(1)));
        assert!(allowance.0.held.lock().is_empty());
    }
}
