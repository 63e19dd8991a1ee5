//! A run's events, as much of them as a protocol needs that shows one conversation and cannot resume a stream.

use serde_json::Value;

use super::{Frames, Render};
use crate::thread::{Delta, Event, EventKind, Moment, ReplyTag, View};

/// Tells a client what the main agent does. It may miss some of that, so how a run ended is told from its result.
pub(crate) trait Follower: Send {
    /// Whether it looks at the whole state.
    const READS_STATE: bool = false;

    /// A piece of a reply whose earlier pieces it has all had.
    fn delta(&mut self, tag: &ReplyTag, delta: &Delta, out: &mut Frames);

    /// No more comes of the reply that was being written, if any.
    fn break_off(&mut self, out: &mut Frames);

    fn moment(&mut self, moment: &Moment, view: &View, out: &mut Frames);

    fn custom(&mut self, _data: &Value, _out: &mut Frames) {}
}

pub(crate) struct MainAgent<F> {
    pub follower: F,
    /// The beginning of the reply that is being written has been missed.
    is_after_gap: bool,
}

impl<F> MainAgent<F> {
    pub fn new(follower: F) -> Self {
        Self { follower, is_after_gap: false }
    }
}

impl<F: Follower> Render for MainAgent<F> {
    fn shows_state(&self) -> bool {
        F::READS_STATE
    }

    fn render(&mut self, event: &Event, out: &mut Frames) {
        if !event.namespace.is_root() {
            return;
        }
        match &event.kind {
            EventKind::Delta(..) if self.is_after_gap => {}
            EventKind::Delta(tag, delta) => self.follower.delta(tag, delta, out),
            EventKind::Attempt(_) => {
                self.is_after_gap = false;
                self.follower.break_off(out);
            }
            EventKind::Moment(moment, state) => {
                self.is_after_gap &= !matches!(moment, Moment::ModelStarted(_));
                state.view.iter().for_each(|view| self.follower.moment(moment, view, out));
            }
            EventKind::Custom(data) => self.follower.custom(data, out),
            EventKind::Retrying { .. } | EventKind::End(_) => {}
        }
    }

    fn gap(&mut self, _: Option<&Event>, out: &mut Frames) {
        self.is_after_gap = true;
        self.follower.break_off(out);
    }
}
