//! The memory that an owner's requests hold: what was loaded for their replies, and what is not yet read of those.
//!
//! Whatever makes something large for a reply gets a [`Permit`] first, and wraps the result in a [`Held`].

use std::{
    ops::Deref,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Allowance, Charge, Turn, Turns, current_owner, giving_way, on_behalf_of};
use crate::base::Owner;

/// Anything below this many bytes costs about what a connection does, and neither counts nor waits.
pub(crate) const SMALL: usize = 64 << 10;

/// An owner makes one large thing at a time, since its size is known, and so can be charged, only afterwards.
static MAKING: LazyLock<Turns> = LazyLock::new(|| Turns::new(Semaphore::MAX_PERMITS, 1));

tokio::task_local! {
    static ACCOUNT: Option<Arc<Account>>;
}

/// What each owner's replies may hold on one server.
pub(crate) struct ReplyMemory {
    allowance: Allowance,
    /// Lets one request of each owner go past the limit. Requests that each hold a part and need
    /// more would otherwise wait for each other.
    overdrafts: Turns,
    longest_wait: Duration,
}

/// One request's standing with its server's [`ReplyMemory`].
struct Account {
    memory: Arc<ReplyMemory>,
    owner: Owner,
    /// It lasts for as long as anything that was made with it.
    overdraft: Mutex<Weak<Turn>>,
}

#[derive(Debug, thiserror::Error)]
#[error("replies to `{0}` that have not been read hold all the memory that they may (`limits.memory_mb`)")]
pub(crate) struct NoRoom(Owner);

/// Permission to make one thing. Holding one while asking for another would wait for ever.
#[derive(Default)]
pub(crate) struct Permit {
    _turn: Option<Turn>,
    overdraft: Option<Arc<Turn>>,
}

/// A value that counts against its request's owner until it is dropped.
#[derive(Default)]
pub(crate) struct Held<T> {
    value: T,
    weight: usize,
    _charge: Option<(Charge, Option<Arc<Turn>>)>,
}

impl ReplyMemory {
    pub fn new(bytes_per_owner: usize, longest_wait: Duration) -> Arc<Self> {
        let overdrafts = Turns::new(Semaphore::MAX_PERMITS, 1);
        Arc::new(Self { allowance: Allowance::new(bytes_per_owner), overdrafts, longest_wait })
    }

    /// Does the work of one request on an owner's behalf.
    pub fn serve<F: Future>(self: &Arc<Self>, owner: Owner, work: F) -> impl Future<Output = F::Output> + use<F> {
        let account = Account { memory: self.clone(), owner: owner.clone(), overdraft: Mutex::default() };
        on_behalf_of(owner, ACCOUNT.scope(Some(account.into()), work))
    }
}

/// The request at hand, for work that is done for it after its handler has returned.
pub(crate) struct RequestScope {
    owner: Owner,
    account: Option<Arc<Account>>,
}

impl RequestScope {
    pub fn current() -> Self {
        Self { owner: current_owner(), account: Account::current() }
    }

    pub fn enter<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        on_behalf_of(self.owner.clone(), ACCOUNT.scope(self.account.clone(), giving_way(work)))
    }
}

/// Makes work that is to run in another task a part of the request at hand.
pub(crate) fn in_same_request<F: Future>(work: F) -> impl Future<Output = F::Output> {
    RequestScope::current().enter(work)
}

impl Account {
    /// A run or a timed job has none. It takes its turns, but nothing is charged to it here.
    fn current() -> Option<Arc<Self>> {
        ACCOUNT.try_with(Clone::clone).ok().flatten()
    }

    fn overdraft(&self) -> Option<Arc<Turn>> {
        self.overdraft.lock().upgrade()
    }

    fn has_room(&self) -> bool {
        !self.memory.allowance.is_spent_by(&self.owner)
    }

    async fn permit(&self) -> Permit {
        loop {
            let overdraft = match self.overdraft() {
                Some(overdraft) => Some(overdraft),
                None => self.room_or_overdraft().await,
            };
            let turn = MAKING.take().await;
            // Those who had their turns meanwhile may have used the room up.
            if overdraft.is_some() || self.has_room() {
                return Permit { _turn: Some(turn), overdraft };
            }
        }
    }

    async fn room_or_overdraft(&self) -> Option<Arc<Turn>> {
        let overdraft = tokio::select! {
            biased;
            _ = self.memory.allowance.reserve(&self.owner, 0) => return None,
            turn = self.memory.overdrafts.take() => Arc::new(turn),
        };
        *self.overdraft.lock() = Arc::downgrade(&overdraft);
        Some(overdraft)
    }
}

impl Permit {
    /// Waits until the owner has room and it is their turn.
    pub async fn wait() -> Result<Self, NoRoom> {
        let Some(account) = Account::current() else {
            return Ok(Self { _turn: Some(MAKING.take().await), overdraft: None });
        };
        let permit = tokio::time::timeout(account.memory.longest_wait, Box::pin(account.permit()));
        permit.await.map_err(|_| NoRoom(account.owner.clone()))
    }

    /// The same, unless what is to be made is small.
    pub async fn for_about(bytes: usize) -> Result<Self, NoRoom> {
        if bytes < SMALL { Ok(Self::default()) } else { Box::pin(Self::wait()).await }
    }

    pub fn hold<T>(self, value: T, weight: usize) -> Held<T> {
        let charge = Account::current().filter(|_| weight >= SMALL).map(|account| {
            let mut charge = account.memory.allowance.open(&account.owner);
            charge.set(weight);
            (charge, self.overdraft.clone().or_else(|| account.overdraft()))
        });
        Held { value, weight, _charge: charge }
    }
}

impl<T> Held<T> {
    /// Holds something that is at hand, or drops it if its owner has no room. Then get a [`Permit`] and fetch it again.
    pub fn if_room(value: T, weight: usize) -> Option<Self> {
        let has_room = |account: Arc<Account>| account.has_room() || account.overdraft().is_some();
        (weight < SMALL || Account::current().is_none_or(has_room)).then(|| Permit::default().hold(value, weight))
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Something else that holds the same memory.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Held<U> {
        Held { value: change(self.value), weight: self.weight, _charge: self._charge }
    }

    /// The value, and what counts in its place.
    pub fn split(self) -> (T, Held<()>) {
        (self.value, Held { value: (), weight: self.weight, _charge: self._charge })
    }

    /// The value, which no longer counts.
    pub fn release(self) -> T {
        self.value
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl AsRef<[u8]> for Held<Vec<u8>> {
    fn as_ref(&self) -> &[u8] {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn past_the_limit_one_request_goes_on_and_the_owners_other_large_ones_wait() {
        let memory = ReplyMemory::new(SMALL, Duration::from_secs(600));
        let make = async |bytes| Permit::for_about(bytes).await.unwrap().hold((), bytes);
        let request = |owner: &str, bytes| memory.serve(Owner::from_key(owner), make(bytes));

        let within = request("amy", SMALL).await;
        let beyond = memory.serve(Owner::from_key("amy"), async { (make(SMALL).await, make(SMALL).await) }).await;
        let mut waiting = Box::pin(request("amy", SMALL));

        assert!((&mut waiting).now_or_never().is_none());
        assert!(request("amy", SMALL - 1).now_or_never().is_some());
        assert!(request("ben", SMALL).now_or_never().is_some());
        drop((within, beyond));
        assert!(waiting.now_or_never().is_some());
    }
}
