//! The latest events of a run, bounded in number and in bytes.
//!
//! An event that shows the state keeps that state in memory. So the oldest lose their views first, and a
//! reader that gets one of those folds it again from the journal. Only then are events dropped.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    base::EventId,
    thread::{Event, EventKind},
};

/// What may be kept of the events that some reader has, or has not, read.
struct Bounds {
    events: usize,
    bytes: usize,
    view_bytes: usize,
}

/// Kept even when no one has asked for them, so that a reader who comes a moment late misses nothing.
const RECENT: Bounds = Bounds { events: 256, bytes: 1 << 20, view_bytes: 1 << 20 };

/// A reader who is further behind than this goes on from the database, or is told of the gap.
const BACKLOG: Bounds = Bounds { events: 32_768, bytes: 16 << 20, view_bytes: 32 << 20 };

/// So many are kept whatever their size, so that a large event can be read at all.
const ALWAYS_KEPT: usize = 8;

#[derive(Default)]
pub(super) struct EventQueue {
    events: VecDeque<Queued>,
    /// The newest event that is no longer here.
    dropped: Option<EventId>,
    /// How many of the oldest have lost their views.
    without_views: usize,
    bytes: usize,
    view_bytes: usize,
}

struct Queued {
    event: Arc<Event>,
    bytes: usize,
    /// What the views before it hold that its own does not.
    superseded: usize,
}

impl EventQueue {
    /// `superseded` is the bytes that the last view holds and this event's does not.
    pub fn push(&mut self, event: Arc<Event>, superseded: usize) {
        let bytes = event.weight();
        self.bytes += bytes;
        self.view_bytes += superseded;
        self.events.push_back(Queued { event, bytes, superseded });
        self.forget_superseded();
    }

    pub fn newest(&self) -> Option<EventId> {
        self.events.back().map(|queued| queued.event.id)
    }

    /// What it holds beside the run's present state.
    pub fn weight(&self) -> usize {
        self.bytes + self.view_bytes
    }

    pub fn is_within_recent(&self) -> bool {
        !self.has_too_many(&RECENT) && self.view_bytes <= RECENT.view_bytes
    }

    /// Lets go of what is beyond the bounds. Every reader has the events up to `read`, and the database or
    /// no one needs those up to `stored`.
    pub fn trim(&mut self, read: EventId, stored: EventId) {
        let bounds = |id: EventId, done: EventId| if id <= done { &RECENT } else { &BACKLOG };
        while let Some(oldest) = self.events.get(self.without_views)
            && self.view_bytes > bounds(oldest.event.id, read).view_bytes
        {
            self.strip_oldest_view();
        }
        while let Some(oldest) = self.events.front()
            && self.has_too_many(bounds(oldest.event.id, read.min(stored)))
        {
            self.drop_oldest();
        }
    }

    fn has_too_many(&self, bounds: &Bounds) -> bool {
        self.events.len() > bounds.events || self.bytes > bounds.bytes && self.events.len() > ALWAYS_KEPT
    }

    fn strip_oldest_view(&mut self) {
        let oldest = &mut self.events[self.without_views];
        if matches!(oldest.event.kind, EventKind::Moment(..))
            && let EventKind::Moment(_, state_ref) = &mut Arc::make_mut(&mut oldest.event).kind
        {
            state_ref.view = None;
        }
        self.without_views += 1;
        self.forget_superseded();
    }

    fn drop_oldest(&mut self) {
        let Some(oldest) = self.events.pop_front() else { return };
        self.dropped = Some(oldest.event.id);
        self.bytes -= oldest.bytes;
        self.view_bytes -= oldest.superseded;
        self.without_views = self.without_views.saturating_sub(1);
        self.forget_superseded();
    }

    /// Nothing before the oldest event with a view has one, so what that event superseded is gone.
    fn forget_superseded(&mut self) {
        if let Some(first) = self.events.get_mut(self.without_views) {
            self.view_bytes -= std::mem::take(&mut first.superseded);
        }
    }

    /// The events after one, until they hold `most_bytes`, and the event that the first of them follows.
    pub fn after(&self, cursor: EventId, most_bytes: usize) -> (Option<EventId>, Vec<Arc<Event>>) {
        // From the back, where a reader nearly always is.
        let start = self.events.iter().rposition(|queued| queued.event.id <= cursor).map_or(0, |read| read + 1);
        let follows = start.checked_sub(1).map_or(self.dropped, |before| Some(self.events[before].event.id));
        let (mut events, mut bytes) = (Vec::new(), 0);
        for queued in self.events.range(start..) {
            bytes += queued.bytes + queued.superseded;
            if bytes > most_bytes && !events.is_empty() {
                break;
            }
            events.push(queued.event.clone());
        }
        (follows, events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::{Namespace, Timestamp},
        thread::{Moment, StateRef, View},
    };

    const MIB: usize = 1 << 20;

    fn event(id: i64, kind: EventKind) -> Arc<Event> {
        Event { id: EventId(id), at: Timestamp::default(), namespace: Namespace::ROOT, kind }.into()
    }

    #[test]
    fn unread_events_let_go_of_old_states_and_stay() {
        for (read, kept) in [(EventId::default(), 7), (EventId(i64::MAX), 1)] {
            let (mut queue, views) = (EventQueue::default(), [(); 100].map(|()| Arc::new(View::default())));
            for (id, view) in (1..).zip(&views) {
                let state_ref = StateRef { entry: None, view: Some(view.clone()) };
                queue.push(event(id, EventKind::Moment(Moment::Stepped { changed: true }, state_ref)), 5 * MIB);
                queue.trim(read, read);
            }
            let held: Vec<_> = views.iter().map(|view| Arc::strong_count(view) > 1).collect();
            assert_eq!(held, [vec![false; 100 - kept], vec![true; kept]].concat());
            assert_eq!(queue.after(EventId::default(), usize::MAX).1.len(), 100);
        }
    }

    #[test]
    fn large_events_are_dropped_by_their_bytes() {
        let mut queue = EventQueue::default();
        for id in 1..=40 {
            queue.push(event(id, EventKind::Custom("x".repeat(MIB).into())), 0);
            queue.trim(EventId::default(), EventId::default());
        }
        let (follows, events) = queue.after(EventId::default(), MIB);
        assert_eq!((follows, events.len()), (Some(EventId(25)), 1));
        assert!(queue.weight() <= BACKLOG.bytes);
    }
}
