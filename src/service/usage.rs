//! Finding runs, what they have spent, and what people say of them.

use super::{Listing, Result, Service, ServiceError};
use crate::{
    base::{RunId, ThreadId, Timestamp},
    domain::{Feedback, Page, RunQuery, RunSummary, Scope, Score, UsageQuery, UsageSum},
};

const NOTE_BYTES: usize = 16 << 10;

impl Service {
    pub async fn usage(&self, scope: &Scope, query: &UsageQuery, page: Page) -> Result<Vec<UsageSum>> {
        Ok(self.store().usage(scope, query, page).await?)
    }

    pub async fn search_runs(&self, scope: &Scope, query: &RunQuery, page: Page) -> Result<Listing<RunSummary>> {
        if query.agent.as_ref().is_some_and(|agent| agent.contains('\0')) {
            return Err(ServiceError::invalid("`agent` cannot hold a NUL"));
        }
        Ok(self.store().search_runs(scope, query, page).await?)
    }

    pub async fn give_feedback(
        &self,
        scope: &Scope,
        thread: ThreadId,
        run: RunId,
        score: Score,
        note: Option<String>,
    ) -> Result<Feedback> {
        if note.as_ref().is_some_and(|note| note.len() > NOTE_BYTES) {
            return Err(ServiceError::invalid(format!("`note` may have {} KiB", NOTE_BYTES >> 10)));
        }
        let feedback = Feedback { score, note, by: scope.owner.clone(), at: Timestamp::now() };
        self.store().set_feedback(scope, thread, run, &feedback).await?;
        Ok(feedback)
    }
}
