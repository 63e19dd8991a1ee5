//! An estimate of what a model call has used when it is stopped, since many providers say so only at the end.
//! Without it, cancelling each reply just before its last word would get round a quota.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use crate::{
    base::object_weight,
    model::{ModelRequest, ReplyStream},
    thread::{Delta, Usage},
};

/// How many bytes of a reply have come.
#[derive(Clone, Default)]
pub(super) struct Streamed(Arc<AtomicUsize>);

pub(super) struct Measured<S>(pub S, pub Streamed);

impl<S: ReplyStream> ReplyStream for Measured<S> {
    fn push(&mut self, delta: Delta) {
        if let Delta::Text(text) | Delta::Reasoning(text) | Delta::Arguments { text, .. } = &delta {
            (self.1.0).fetch_add(text.len(), Ordering::Relaxed);
        }
        self.0.push(delta);
    }

    fn restart(&mut self) {
        self.0.restart();
    }
}

/// What the provider has reported, raised to what the texts' lengths suggest.
pub(super) fn estimate(request: &ModelRequest, streamed: &Streamed) -> Usage {
    let tokens = |bytes: usize| (bytes as f64 / request.model.info().chars_per_token).ceil() as u64;
    let reported = request.usage_log.total();
    Usage {
        input: if reported.input > 0 { reported.input } else { tokens(bytes_of(request)) },
        output: reported.output.max(tokens(streamed.0.load(Ordering::Relaxed))),
        ..reported
    }
}

fn bytes_of(request: &ModelRequest) -> usize {
    let system = request.system.iter().map(|part| part.text.len());
    let tools = request.tools.iter().map(|tool| tool.description().len() + tool.parameters_json().get().len());
    let texts = request.messages.iter().map(|message| message.text().len());
    let calls = request.messages.iter().flat_map(|message| message.calls()).map(|call| object_weight(&call.args));
    system.chain(tools).chain(texts).chain(calls).sum()
}
