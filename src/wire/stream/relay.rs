//! One run's part in the stream of all its thread's runs.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Frames, ModeRenderer, Render, write_json};
use crate::{
    base::{EventId, RunId, ThreadId},
    domain::{Run, StreamMode},
    thread::{Event, EventKind, Moment, StateRef},
    wire::State,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ThreadMode {
    /// Each run in its own modes.
    RunModes,
    /// Only that runs begin, fail and end.
    Lifecycle,
    /// Each new checkpoint.
    StateUpdate,
}

pub(crate) struct RelayRenderer {
    run: RunId,
    thread: ThreadId,
    inner: Option<ModeRenderer>,
    states: bool,
}

impl RelayRenderer {
    pub fn new(run: &Run, modes: &[ThreadMode]) -> Self {
        let inner = if modes.is_empty() || modes.contains(&ThreadMode::RunModes) {
            Some(ModeRenderer::new(run, &[]))
        } else {
            modes.contains(&ThreadMode::Lifecycle).then(|| ModeRenderer::new(run, &[StreamMode::Lifecycle]))
        };
        Self { run: run.id, thread: run.thread_id, inner, states: modes.contains(&ThreadMode::StateUpdate) }
    }
}

impl Render for RelayRenderer {
    fn shows_state(&self) -> bool {
        self.states || self.inner.as_ref().is_some_and(ModeRenderer::shows_state)
    }

    fn render(&mut self, event: &Event, frames: &mut Frames) {
        if let EventKind::Moment(Moment::Entered(_) | Moment::Stepped { .. }, StateRef { view: Some(view), .. }) =
            &event.kind
            && self.states
            && event.namespace.is_root()
        {
            // No mode uses the first slot of these events.
            frames.push(event.id, "state_update", |bytes| write_json(bytes, &State::new(self.thread, view)));
        }
        let Some(inner) = &mut self.inner else { return };
        inner.render(event, frames);
        if let EventKind::End(_) = event.kind {
            // Many numbers are left unused after a run's last event.
            let done = json!({ "status": "run_done", "run_id": self.run });
            frames.push(EventId(event.id.0 + event.kind.width()), "metadata", |bytes| write_json(bytes, &done));
        }
    }
}
