//! Renderings of a run's events as server-sent events.
//!
//! A frame's id is its event's id plus a slot that no reader's filter changes. A reader that
//! rejoins feeds a renderer the run from its start, and the frames that it already has are dropped.

mod callbacks;
mod chunks;
mod main_agent;
mod modes;
pub(crate) mod partial;
mod protocol;
mod relay;

use std::io::Write;

pub(super) use chunks::{Draft, arguments_text};
pub(crate) use main_agent::{Follower, MainAgent};
pub(crate) use modes::ModeRenderer;
pub(crate) use protocol::{ProtocolRenderer, Subscription};
pub(crate) use relay::{RelayRenderer, ThreadMode};
use serde::Serialize;
use serde_json::json;

use crate::{
    base::EventId,
    thread::{Event, EventKind},
};

/// Turns one run's events, in order, into frames.
pub(crate) trait Render: Send {
    fn render(&mut self, event: &Event, out: &mut Frames);

    /// Whether some of its frames hold the whole state.
    fn shows_state(&self) -> bool;

    /// Some events before `next` are no longer kept.
    fn gap(&mut self, next: Option<&Event>, out: &mut Frames) {
        match next {
            Some(next) => out.gap_before(next),
            None => out.gap("expired"),
        }
    }
}

/// Frames that wait to be written to one reader.
#[derive(Debug, Default)]
pub(crate) struct Frames {
    bytes: Vec<u8>,
    /// The reader has the frames up to this one.
    after: Option<EventId>,
}

impl Frames {
    pub fn after(after: Option<EventId>) -> Self {
        Self { bytes: Vec::new(), after }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    /// A frame that is no part of a run's sequence, and so has no id.
    pub fn notice(&mut self, name: &str, data: &impl Serialize) {
        self.open(name);
        write_json(&mut self.bytes, data);
        self.bytes.extend_from_slice(b"\n\n");
    }

    /// A frame with neither a name nor an id, as other protocols have them.
    pub fn data(&mut self, data: &impl Serialize) {
        self.bytes.extend_from_slice(b"data: ");
        write_json(&mut self.bytes, data);
        self.bytes.extend_from_slice(b"\n\n");
    }

    /// The same for a line of text.
    pub fn line(&mut self, text: &str) {
        for part in ["data: ", text, "\n\n"] {
            self.bytes.extend_from_slice(part.as_bytes());
        }
    }

    pub fn comment(&mut self, text: &str) {
        for part in [": ", text, "\n\n"] {
            self.bytes.extend_from_slice(part.as_bytes());
        }
    }

    /// Says that the reader has missed events, and should read the state again.
    pub fn gap(&mut self, reason: &str) {
        self.notice("gap", &json!({ "reason": reason }));
    }

    /// The same, with an id that stands for all that was missed, so that a reader who rejoins
    /// from it is not told again. No frame of a run's last event takes that event's first slot.
    fn gap_before(&mut self, next: &Event) {
        let id = if matches!(next.kind, EventKind::End(_)) { next.id } else { EventId(next.id.0 - 1) };
        self.push(id, "gap", |bytes| write_json(bytes, &json!({ "reason": "expired" })));
    }

    /// `data` is not called for a frame that the reader already has.
    fn push(&mut self, id: EventId, name: &str, data: impl FnOnce(&mut Vec<u8>)) {
        if Some(id) > self.after {
            self.open(name);
            data(&mut self.bytes);
            // Writing to a vector cannot fail.
            let _ = write!(self.bytes, "\nid: {}\n\n", id.0);
        }
    }

    fn open(&mut self, name: &str) {
        // Room for a token's frame, which would otherwise grow a new buffer several times.
        self.bytes.reserve(1024);
        for part in ["event: ", name, "\ndata: "] {
            self.bytes.extend_from_slice(part.as_bytes());
        }
    }
}

/// Compact JSON has no line break, so it is always one `data` line.
fn write_json(out: &mut Vec<u8>, data: &(impl Serialize + ?Sized)) {
    if let Err(fault) = serde_json::to_writer(out, data) {
        tracing::error!("an event could not be serialized: {fault}");
    }
}
