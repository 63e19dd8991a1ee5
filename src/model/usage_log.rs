//! What each request of one model call has used so far.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::thread::Usage;

/// Providers bill a request that is cancelled, cut off or sent again, though it gives no message. So the counts are
/// noted as they come, where the caller can read them whatever becomes of the call.
#[derive(Debug, Clone, Default)]
pub(crate) struct UsageLog(Arc<Mutex<Vec<Usage>>>);

impl UsageLog {
    pub(super) fn begin_request(&self) {
        self.0.lock().push(Usage::default());
    }

    /// Replaces the counts of the latest request.
    pub(super) fn note(&self, usage: Usage) {
        if let Some(latest) = self.0.lock().last_mut() {
            *latest = usage;
        }
    }

    /// For a model that notes nothing, and only says in its reply what that used.
    pub fn note_if_empty(&self, usage: Option<Usage>) {
        let mut requests = self.0.lock();
        if requests.is_empty() {
            requests.extend(usage);
        }
    }

    pub fn requests(&self) -> Vec<Usage> {
        self.0.lock().clone()
    }

    pub fn total(&self) -> Usage {
        let mut total = Usage::default();
        self.0.lock().iter().for_each(|usage| total += *usage);
        total
    }
}
