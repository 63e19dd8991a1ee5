//! The events of a run that this node executes: one bounded queue, which all its readers share.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicI64, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::relay::Relay;
use crate::{
    store::{Demand, EventBatch, Lease},
    thread::{Ending, Event, EventId, EventKind, Namespace, Timestamp},
};

/// Kept even when no one has asked for them, so that a reader who comes a moment late misses nothing.
const RECENT: usize = 256;

/// A reader who is further behind than this goes on from the database, or is told of the gap.
const BACKLOG: usize = 32_768;

/// The most that a reader takes at once, which bounds the size of a write and of a stored batch.
const BATCH: usize = 512;

pub(super) struct Feed {
    pub lease: Lease,
    /// No earlier attempt at the run has events.
    pub is_first: bool,
    relay: Arc<Relay>,
    queue: Mutex<Queue>,
    changed: Notify,
}

struct Queue {
    events: VecDeque<Arc<Event>>,
    next_id: EventId,
    /// The newest event that is no longer here.
    dropped: Option<EventId>,
    /// How far each reader has read.
    taps: Vec<Weak<AtomicI64>>,
    demand: Demand,
    /// The newest event that is in the database.
    stored: EventId,
    /// The relay knows that it has events to store.
    enlisted: bool,
    closed: bool,
}

/// A reader's hold on a feed, which keeps what it has not read from being dropped early.
pub(super) struct Tap {
    pub feed: Arc<Feed>,
    position: Arc<AtomicI64>,
}

impl Feed {
    pub fn new(lease: Lease, is_first: bool, relay: Arc<Relay>) -> Arc<Self> {
        let queue = Queue {
            events: VecDeque::new(),
            next_id: lease.epoch.first_event(),
            dropped: None,
            taps: Vec::new(),
            demand: Demand::Nothing,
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

    pub fn publish(self: &Arc<Self>, namespace: Namespace, kind: EventKind) {
        let mut queue = self.queue.lock();
        let event = queue.number(namespace, kind);
        queue.events.push_back(event);
        queue.trim();
        self.enlist(&mut queue);
        drop(queue);
        self.changed.notify_waiters();
    }

    /// Numbers the run's last events, and gives them after all others that are not stored. No reader
    /// sees them until they have been committed and passed to [`Self::end`].
    pub fn last_batch(&self, held: Vec<(Namespace, EventKind)>, ending: &Ending) -> EventBatch {
        let mut queue = self.queue.lock();
        let (follows, mut events) = queue.after(queue.stored, usize::MAX);
        events.extend(held.into_iter().map(|(namespace, kind)| queue.number(namespace, kind)));
        events.push(Event::end(self.lease.epoch, ending.clone()).into());
        EventBatch { run: self.lease.run, follows, events }
    }

    pub fn end(&self, last: EventBatch) {
        let mut queue = self.queue.lock();
        let newest = queue.events.back().map(|event| event.id);
        queue.events.extend(last.events.into_iter().filter(|event| Some(event.id) > newest));
        queue.stored = EventId(i64::MAX);
        drop(queue);
        self.close();
    }

    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.changed.notify_waiters();
    }

    pub fn newest(&self) -> Option<EventId> {
        self.queue.lock().events.back().map(|event| event.id)
    }

    pub fn demand(self: &Arc<Self>, demand: Demand) {
        let mut queue = self.queue.lock();
        queue.demand = queue.demand.max(demand);
        self.enlist(&mut queue);
    }

    pub fn demanded(&self) -> Demand {
        self.queue.lock().demand
    }

    /// The events that are not in the database, and whether a reader waits for them.
    pub fn unstored(&self, limit: usize) -> Option<(EventBatch, Demand)> {
        let queue = self.queue.lock();
        let (follows, events) = queue.after(queue.stored, limit);
        (!events.is_empty()).then_some((EventBatch { run: self.lease.run, follows, events }, queue.demand))
    }

    /// For the relay, when it has done with the feed for now.
    pub fn mark_stored(self: &Arc<Self>, through: Option<EventId>) {
        let mut queue = self.queue.lock();
        queue.stored = queue.stored.max(through.unwrap_or_default());
        queue.enlisted = false;
        self.enlist(&mut queue);
    }

    fn enlist(self: &Arc<Self>, queue: &mut Queue) {
        let has_more = queue.events.back().is_some_and(|newest| newest.id > queue.stored);
        if queue.demand >= Demand::Events && has_more && !std::mem::replace(&mut queue.enlisted, true) {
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

    fn trim(&mut self) {
        if self.events.len() <= RECENT {
            return;
        }
        let readers = self.taps.iter().filter_map(|tap| Some(EventId(tap.upgrade()?.load(Ordering::Relaxed))));
        let needed_after = readers.chain((self.demand >= Demand::Events).then_some(self.stored)).min();
        while self.events.len() > RECENT {
            let overflowing = self.events.len() > BACKLOG;
            match self.events.pop_front_if(|oldest| overflowing || needed_after.is_none_or(|after| oldest.id <= after))
            {
                Some(oldest) => self.dropped = Some(oldest.id),
                None => break,
            }
        }
    }

    /// Some of the events after one, and the event that the first of them follows.
    fn after(&self, cursor: EventId, limit: usize) -> (Option<EventId>, Vec<Arc<Event>>) {
        // From the back, where a reader nearly always is.
        let start = self.events.iter().rposition(|event| event.id <= cursor).map_or(0, |read| read + 1);
        let follows = start.checked_sub(1).map_or(self.dropped, |before| Some(self.events[before].id));
        (follows, self.events.range(start..).take(limit).cloned().collect())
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
                let (follows, events) = queue.after(cursor, BATCH);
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
