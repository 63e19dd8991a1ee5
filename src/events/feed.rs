//! The events of a run that this node executes: one bounded queue, which all its readers share.
//!
//! A reader that falls behind it goes on from the stored events, or is told of the gap.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicI64, Ordering},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{queue::EventQueue, relay::Relay};
use crate::{
    base::{EventId, Namespace, Timestamp},
    fairness::Charge,
    store::{EventBatch, Lease, ReaderInterest},
    thread::{Ending, Event, EventKind},
};

/// About the most that a reader takes at once, and so holds while its client has no room.
const BATCH_BYTES: usize = 64 << 10;

/// The owner's charge is brought up to date only when it is this far off, and so not for every token.
const CHARGE_STEP: usize = 64 << 10;

pub(crate) struct Feed {
    pub lease: Lease,
    /// No earlier attempt at the run has events.
    pub is_first: bool,
    relay: Arc<Relay>,
    queue: Mutex<Queue>,
    changed: Notify,
}

struct Queue {
    events: EventQueue,
    next_id: EventId,
    /// For the run's state and its events. It lasts as long as a reader does, who holds both.
    memory: Charge,
    state_bytes: usize,
    /// How far each reader has read.
    taps: Vec<Weak<AtomicI64>>,
    interest: ReaderInterest,
    /// The newest event that is in the database.
    stored: EventId,
    /// The relay knows that it has events to store.
    enlisted: bool,
    closed: bool,
}

/// A reader's hold on a feed, which keeps what it has not read from being dropped early.
pub(crate) struct Tap {
    pub feed: Arc<Feed>,
    position: Arc<AtomicI64>,
}

impl Feed {
    pub(super) fn new(lease: Lease, is_first: bool, relay: Arc<Relay>, memory: Charge) -> Arc<Self> {
        let queue = Queue {
            events: EventQueue::default(),
            next_id: lease.epoch.first_event(),
            memory,
            state_bytes: 0,
            taps: Vec::new(),
            interest: ReaderInterest::Nothing,
            stored: EventId::default(),
            enlisted: false,
            closed: false,
        };
        Arc::new(Self { lease, is_first, relay, queue: queue.into(), changed: Notify::new() })
    }

    pub fn tap(self: &Arc<Self>) -> Tap {
        let position = Arc::default();
        let mut queue = self.queue.lock();
        queue.taps.retain(|tap| tap.strong_count() > 0);
        queue.taps.push(Arc::downgrade(&position));
        Tap { feed: self.clone(), position }
    }

    /// Says how large the run's state is now.
    pub fn set_state_bytes(&self, bytes: usize) {
        let mut queue = self.queue.lock();
        queue.state_bytes = bytes;
        let held = queue.weight();
        queue.memory.set(held);
    }

    pub fn publish(self: &Arc<Self>, namespace: Namespace, kind: EventKind) {
        self.publish_superseding(namespace, kind, 0);
    }

    /// For an event with a view. `superseded` is the bytes that the last view holds and this one does not.
    pub fn publish_superseding(self: &Arc<Self>, namespace: Namespace, kind: EventKind, superseded: usize) {
        let mut queue = self.queue.lock();
        let event = queue.number(namespace, kind);
        queue.events.push(event, superseded);
        queue.trim();
        self.enlist(&mut queue);
        drop(queue);
        self.changed.notify_waiters();
    }

    /// Numbers the run's last events, and gives them after all others that are not stored. No reader
    /// sees them until they have been committed and passed to [`Self::end`].
    pub fn last_batch(&self, held: Vec<(Namespace, EventKind)>, ending: &Ending) -> EventBatch {
        let mut queue = self.queue.lock();
        let (follows, mut events) = queue.events.after(queue.stored, usize::MAX);
        events.extend(held.into_iter().map(|(namespace, kind)| queue.number(namespace, kind)));
        events.push(Event::end(self.lease.epoch, ending.clone()).into());
        EventBatch { run: self.lease.run, follows, events }
    }

    pub fn end(&self, last: EventBatch) {
        let mut queue = self.queue.lock();
        let newest = queue.events.newest();
        for event in last.events.into_iter().filter(|event| Some(event.id) > newest) {
            queue.events.push(event, 0);
        }
        queue.stored = EventId(i64::MAX);
        drop(queue);
        self.close();
    }

    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.changed.notify_waiters();
    }

    pub fn newest(&self) -> Option<EventId> {
        self.queue.lock().events.newest()
    }

    pub fn raise_interest(self: &Arc<Self>, interest: ReaderInterest) {
        let mut queue = self.queue.lock();
        queue.interest = queue.interest.max(interest);
        self.enlist(&mut queue);
    }

    pub fn interest(&self) -> ReaderInterest {
        self.queue.lock().interest
    }

    /// The events that are not in the database, and whether a reader waits for them.
    pub fn unstored(&self) -> Option<(EventBatch, ReaderInterest)> {
        let queue = self.queue.lock();
        let (follows, events) = queue.events.after(queue.stored, usize::MAX);
        (!events.is_empty()).then_some((EventBatch { run: self.lease.run, follows, events }, queue.interest))
    }

    /// For the relay, when it has done with the feed for now.
    pub fn mark_stored(self: &Arc<Self>, through: Option<EventId>) {
        let mut queue = self.queue.lock();
        queue.stored = queue.stored.max(through.unwrap_or_default());
        queue.enlisted = false;
        self.enlist(&mut queue);
    }

    fn enlist(self: &Arc<Self>, queue: &mut Queue) {
        let has_more = queue.events.newest() > Some(queue.stored);
        if queue.interest >= ReaderInterest::Events && has_more && !queue.enlisted {
            queue.enlisted = true;
            self.relay.enlist(self.clone());
        }
    }
}

impl Queue {
    fn number(&mut self, namespace: Namespace, kind: EventKind) -> Arc<Event> {
        let id = self.next_id;
        self.next_id.0 += kind.width();
        Arc::new(Event { id, at: Timestamp::now(), namespace, kind })
    }

    fn weight(&self) -> usize {
        self.state_bytes + self.events.weight()
    }

    fn trim(&mut self) {
        if !self.events.is_within_recent() {
            const ALL: EventId = EventId(i64::MAX);
            let readers = self.taps.iter().filter_map(|tap| Some(EventId(tap.upgrade()?.load(Ordering::Relaxed))));
            let stored = if self.interest >= ReaderInterest::Events { self.stored } else { ALL };
            self.events.trim(readers.min().unwrap_or(ALL), stored);
        }
        if self.memory.amount().abs_diff(self.weight()) >= CHARGE_STEP {
            self.memory.set(self.weight());
        }
    }
}

impl Tap {
    /// Waits for events after the cursor. `None` once the worker is gone and all are read.
    pub async fn read(&self, cursor: EventId) -> Option<EventBatch> {
        self.position.store(cursor.0, Ordering::Relaxed);
        loop {
            let changed = self.feed.changed.notified();
            {
                let queue = self.feed.queue.lock();
                let (follows, events) = queue.events.after(cursor, BATCH_BYTES);
                if !events.is_empty() {
                    return Some(EventBatch { run: self.feed.lease.run, follows, events });
                } else if queue.closed {
                    return None;
                }
            }
            changed.await;
        }
    }
}
