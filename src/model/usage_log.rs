//! What each request of one model call has used so far, and why any was sent again.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    base::Timestamp,
    thread::{Retry, Span, Usage},
};

/// Providers bill a request that is cancelled, cut off or sent again, though it gives no message. So the counts are
/// noted as they come, where the caller can read them whatever becomes of the call.
#[derive(Debug, Clone, Default)]
pub(crate) struct UsageLog(Arc<Mutex<Log>>);

#[derive(Debug, Default)]
struct Log {
    requests: Vec<Usage>,
    retries: Vec<Retry>,
    has_estimate: bool,
}

impl UsageLog {
    pub(super) fn begin_request(&self) {
        self.0.lock().requests.push(Usage::default());
    }

    /// Replaces the counts of the latest request.
    pub(super) fn note(&self, usage: Usage) {
        if let Some(latest) = self.0.lock().requests.last_mut() {
            *latest = usage;
        }
    }

    /// For a model that notes nothing, and only says in its reply what that used.
    pub fn note_if_empty(&self, usage: Option<Usage>) {
        let requests = &mut self.0.lock().requests;
        if requests.is_empty() {
            requests.extend(usage);
        }
    }

    /// The counts that are noted next are not the provider's own.
    pub(super) fn note_estimate(&self) {
        self.0.lock().has_estimate = true;
    }

    pub(super) fn note_retry(&self, error: &str) {
        self.0.lock().retries.push(Retry { at: Timestamp::now(), error: Span::start_of_error(error) });
    }

    pub fn retries(&self) -> Vec<Retry> {
        self.0.lock().retries.clone()
    }

    pub fn has_estimate(&self) -> bool {
        self.0.lock().has_estimate
    }

    pub fn requests(&self) -> Vec<Usage> {
        self.0.lock().requests.clone()
    }

    pub fn total(&self) -> Usage {
        let mut total = Usage::default();
        self.0.lock().requests.iter().for_each(|usage| total += *usage);
        total
    }
}
