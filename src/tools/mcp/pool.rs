//! The sessions with one server, shared among owners within its `max_connections`.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use reqwest::header::HeaderValue;
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};

use super::{Presented, Settings, session::Session};
use crate::{
    base::{Owner, Secret},
    fairness::Turns,
    tools::http::bearer,
};

pub(super) struct Pool {
    settings: Arc<Settings>,
    state: Mutex<State>,
    /// Lets one of each owner's waiters into `State::waiting`, which makes that line a rotation.
    line: Turns,
    /// Something has happened that may let a waiter go on.
    changed: Notify,
}

#[derive(Default)]
struct State {
    slots: HashMap<SessionKey, Slot>,
    /// How many leases there are on each key.
    leases: HashMap<SessionKey, usize>,
    /// The owners who wait for a slot, the earliest first.
    waiting: Vec<Owner>,
}

struct Slot {
    session: Arc<Session>,
    /// Whose run opened it.
    owner: Owner,
    /// Calls and listings in flight.
    uses: usize,
    last_use: Instant,
}

/// Runs that present different credentials never share a session, whatever the scope.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SessionKey {
    sharers: String,
    headers: Vec<HeaderValue>,
    env: Vec<String>,
}

/// A run's claim to a session. The session is closed under it only to give another owner their share.
pub(super) struct Lease {
    pool: Arc<Pool>,
    key: SessionKey,
    owner: Owner,
    presented: Presented,
}

/// A session that nothing closes until this is dropped.
pub(super) struct InUse<'a> {
    pub session: Arc<Session>,
    lease: &'a Lease,
}

/// A place in `State::waiting`.
struct Waiting<'a>(&'a Lease);

impl Pool {
    pub fn new(settings: Settings) -> Arc<Self> {
        let line = Turns::new(Semaphore::MAX_PERMITS, 1);
        Arc::new(Self { settings: settings.into(), state: Mutex::default(), line, changed: Notify::new() })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn lease(self: &Arc<Self>, sharers: String, owner: Owner, presented: Presented) -> Lease {
        let env = presented.env.iter().map(|(_, value)| value.expose().to_owned()).collect();
        let key = SessionKey { sharers, headers: presented.headers.values().cloned().collect(), env };
        *self.state.lock().leases.entry(key.clone()).or_default() += 1;
        Lease { pool: self.clone(), key, owner, presented }
    }
}

impl Lease {
    /// The same run's claim to the session that presents this token.
    pub fn with_token(&self, token: &Secret) -> Self {
        let mut presented = self.presented.clone();
        presented.headers.extend(bearer(token));
        self.pool.lease(self.key.sharers.clone(), self.owner.clone(), presented)
    }

    /// Waits for the owner's turn if the session has to be opened and there is no room for it.
    pub async fn session(&self) -> Result<InUse<'_>, String> {
        let open = self.use_if_open(&mut self.pool.state.lock());
        if let Some(in_use) = open {
            return Ok(in_use);
        }
        let limit = self.pool.settings.connect_timeout;
        let opened = timeout(limit, self.open_in_turn()).await;
        opened.map_err(|_| format!("all of its `max_connections` were in use for {limit:?}, its `connect_timeout`"))
    }

    fn use_if_open(&self, state: &mut State) -> Option<InUse<'_>> {
        let slot = state.slots.get_mut(&self.key)?;
        slot.uses += 1;
        Some(InUse { session: slot.session.clone(), lease: self })
    }

    async fn open_in_turn(&self) -> InUse<'_> {
        let _front = self.pool.line.take().await;
        let _waiting = Waiting::join(self);
        loop {
            let changed = self.pool.changed.notified();
            if let Some(in_use) = self.try_to_open() {
                return in_use;
            }
            changed.await;
        }
    }

    fn try_to_open(&self) -> Option<InUse<'_>> {
        let (settings, state) = (&self.pool.settings, &mut *self.pool.state.lock());
        if !state.slots.contains_key(&self.key) {
            if state.slots.len() >= settings.max_connections {
                let closing = state.slot_to_close_for(&self.owner)?;
                state.slots.remove(&closing);
            }
            let session = Arc::new(Session::new(settings.clone(), self.presented.clone()));
            tokio::spawn(close_when_idle(Arc::downgrade(&session), Arc::downgrade(&self.pool), settings.idle_timeout));
            state.slots.insert(
                self.key.clone(),
                Slot { session, owner: self.owner.clone(), uses: 0, last_use: Instant::now() },
            );
        }
        self.use_if_open(state)
    }
}

impl State {
    /// What makes room for this owner, if it is their turn: the longest idle session, or else one
    /// between two calls of whoever holds the most.
    fn slot_to_close_for(&self, owner: &Owner) -> Option<SessionKey> {
        let mut counts = HashMap::<&Owner, usize>::new();
        for (_, slot) in self.slots.iter().filter(|(key, _)| self.leases.contains_key(key)) {
            *counts.entry(&slot.owner).or_default() += 1;
        }
        let held_by = |owner: &Owner| counts.get(owner).copied().unwrap_or(0);
        if self.waiting.iter().min_by_key(|waiter| held_by(waiter)) != Some(owner) {
            return None;
        }
        let idle = self.slots.iter().filter(|(key, _)| !self.leases.contains_key(key));
        // With a difference of one, the two owners would take the same slot from each other for ever.
        let surplus = self.slots.iter().filter(|(_, slot)| slot.uses == 0 && held_by(&slot.owner) > held_by(owner) + 1);
        let closing = (idle.min_by_key(|(_, slot)| slot.last_use))
            .or_else(|| surplus.max_by_key(|(_, slot)| (held_by(&slot.owner), slot.last_use.elapsed())));
        closing.map(|(key, _)| key.clone())
    }
}

impl<'a> Waiting<'a> {
    fn join(lease: &'a Lease) -> Self {
        lease.pool.state.lock().waiting.push(lease.owner.clone());
        Self(lease)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Lease { pool, owner, .. } = self.0;
        let waiting = &mut pool.state.lock().waiting;
        if let Some(at) = waiting.iter().position(|waiter| waiter == owner) {
            waiting.remove(at);
        }
        pool.changed.notify_waiters();
    }
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        let Lease { pool, key, .. } = self.lease;
        if let Some(slot) = pool.state.lock().slots.get_mut(key) {
            slot.uses -= 1;
            slot.last_use = Instant::now();
        }
        pool.changed.notify_waiters();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let leases = &mut self.pool.state.lock().leases;
        if let Some(others @ 1..) = leases.remove(&self.key).map(|count| count - 1) {
            leases.insert(self.key.clone(), others);
        }
        self.pool.changed.notify_waiters();
    }
}

async fn close_when_idle(session: Weak<Session>, pool: Weak<Pool>, limit: Duration) {
    while session.strong_count() > 0 {
        tokio::time::sleep((limit / 4).max(Duration::from_millis(50))).await;
        let Some(pool) = pool.upgrade() else { return };
        let State { slots, leases, .. } = &mut *pool.state.lock();
        slots.retain(|key, slot| leases.contains_key(key) || slot.last_use.elapsed() < limit);
        pool.changed.notify_waiters();
    }
}
