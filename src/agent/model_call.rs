//! What a model call has used. Many providers say so only at the end of a reply, so one that does not get there is
//! estimated. Otherwise, cancelling each reply just before its last word would get round a quota.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use super::reply::RetryNotices;
use crate::{
    base::object_weight,
    domain::Count,
    model::{ModelError, ModelRequest, Price, ReplyStream},
    thread::{Cost, Delta, Retry, Usage},
};

/// A call that has been sent.
pub(super) struct ModelCall<'a> {
    request: Arc<ModelRequest>,
    price: Option<&'a Price>,
    /// Of all its tries together.
    streamed_bytes: Arc<AtomicUsize>,
}

/// A stream that counts what passes through it, and tells clients of retries even if they get none of its pieces.
struct Measured<S> {
    stream: S,
    bytes: Arc<AtomicUsize>,
    retries: RetryNotices,
}

impl<'a> ModelCall<'a> {
    pub fn new(request: Arc<ModelRequest>, price: Option<&'a Price>) -> Self {
        Self { request, price, streamed_bytes: Arc::default() }
    }

    pub fn measure<S: ReplyStream>(&self, stream: S, retries: RetryNotices) -> impl ReplyStream + use<S> {
        Measured { stream, bytes: self.streamed_bytes.clone(), retries }
    }

    /// What the provider has reported so far, and the cost of that if the model has a price.
    pub fn reported(&self) -> (Usage, Option<Cost>) {
        let log = &self.request.usage_log;
        (log.total(), self.price.map(|price| price.of(&log.requests())))
    }

    /// What counters are charged for a call that has ended by itself.
    pub fn charge(&self, has_reply: bool) -> Count {
        let reports = self.request.usage_log.requests();
        let is_all_reported = has_reply && matches!(reports[..], [only] if only.total() > 0);
        if is_all_reported || self.was_refused(has_reply) { self.count(&reports) } else { self.estimate() }
    }

    /// Whether the provider has reported all that it may bill for a call that has ended by itself.
    pub fn is_measured(&self, has_reply: bool) -> bool {
        let log = &self.request.usage_log;
        let reports = log.requests();
        // A response that broke off may have reported its input, but never reports all its output.
        let may_have_broken_off = reports.len() > 1 && !log.retries().is_empty();
        let is_all_reported = has_reply && !reports.is_empty() && !log.has_estimate() && !may_have_broken_off;
        is_all_reported || self.was_refused(has_reply)
    }

    fn was_refused(&self, has_reply: bool) -> bool {
        !has_reply && self.streamed_bytes.load(Ordering::Relaxed) == 0
    }

    pub fn retries(&self) -> Vec<Retry> {
        self.request.usage_log.retries()
    }

    /// What the provider has reported, raised to what the lengths of the texts suggest.
    pub fn estimate(&self) -> Count {
        let tokens = |bytes: usize| (bytes as f64 / self.request.model.info().chars_per_token).ceil() as u64;
        let log = &self.request.usage_log;
        let mut tries = log.requests();
        tries.resize(tries.len().max(1), Usage::default());
        for usage in tries.iter_mut().filter(|usage| usage.input == 0) {
            usage.input = tokens(bytes_of(&self.request));
        }
        tries[0].output += tokens(self.streamed_bytes.load(Ordering::Relaxed)).saturating_sub(log.total().output);
        self.count(&tries)
    }

    fn count(&self, tries: &[Usage]) -> Count {
        let tokens = tries.iter().fold(0, |sum: u64, usage| sum.saturating_add(usage.total()));
        Count { model_calls: 0, tokens, cost: self.price.map(|price| price.of(tries)).unwrap_or_default() }
    }
}

impl<S: ReplyStream> ReplyStream for Measured<S> {
    fn push(&mut self, delta: Delta) {
        if let Delta::Text(text) | Delta::Reasoning(text) | Delta::Arguments { text, .. } = &delta {
            self.bytes.fetch_add(text.len(), Ordering::Relaxed);
        }
        self.stream.push(delta);
    }

    fn restart(&mut self) {
        self.stream.restart();
    }

    fn retrying(&mut self, error: &ModelError, pause: Duration) {
        self.retries.send(error, pause);
    }
}

fn bytes_of(request: &ModelRequest) -> usize {
    let system = request.system.iter().map(|part| part.text.len());
    let tools = request.tools.iter().map(|tool| tool.description().len() + tool.parameters_json().get().len());
    let texts = request.messages.iter().map(|message| message.text().len());
    let calls = request.messages.iter().flat_map(|message| message.calls()).map(|call| object_weight(&call.args));
    system.chain(tools).chain(texts).chain(calls).sum()
}
