//! What runs have spent.

use super::{Result, Service};
use crate::{
    base::{EntryId, Namespace, RunId, ThreadId},
    domain::{Page, Run, Scope, UsageQuery, UsageSum},
    fairness::Held,
    thread::{Span, Tally},
};

/// What one run has spent.
pub(crate) struct RunSpending {
    pub run: Run,
    /// One for each call that its thread's journal still has.
    pub spans: Held<Vec<(EntryId, Namespace, Span)>>,
    /// Once it has ended. It outlasts the pruning of the spans.
    pub total: Option<Tally>,
}

impl Service {
    pub async fn run_usage(&self, scope: &Scope, thread: ThreadId, run: RunId) -> Result<RunSpending> {
        let record = self.run(scope, thread, run).await?;
        let total = if record.run.ending.is_some() { self.store().spent_by(run).await? } else { None };
        let spans = self.store().spans(&record).await?;
        Ok(RunSpending { run: record.run, spans, total })
    }

    pub async fn usage(&self, scope: &Scope, query: &UsageQuery, page: Page) -> Result<Vec<UsageSum>> {
        Ok(self.store().usage(scope, query, page).await?)
    }
}
