//! Deciding approvals, and following them as they change.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{POLL, Runs, patiently};
use crate::{
    store::{Decisions, Page, Result, Scope, StoreError},
    thread::*,
};

/// A change is stamped when its transaction begins, so it can appear this long after later ones.
const COMMIT_LAG: Duration = Duration::from_secs(6);

const PAGE: usize = 500;

impl Runs {
    /// Records a decision and queues the run that acts on it, in one transaction.
    pub async fn decide(
        &self,
        approval: &Approval,
        decisions: Vec<Decision>,
        by: Option<Arc<Principal>>,
    ) -> Result<Approval> {
        let id = &approval.pause.id;
        let mut spec = self.store().paused_spec(id).await?;
        spec.options = RunOptions {
            strategy: Strategy::Enqueue,
            resumable: true,
            interrupt_before: Vec::new(),
            interrupt_after: Vec::new(),
            ..spec.options
        };
        let run = NewRun::new(approval.thread_id, spec, TaskKind::Resume(Update::default()));
        let decisions = Decisions { answers: vec![(id.clone(), decisions)], by, strict: true };
        let scope = Scope::of(approval.owner.clone());
        match self.start(&scope, run, Some(decisions)).await?.decided.pop() {
            Some(decided) => Ok(decided),
            // The commit's answer was lost, and the run was found afterwards.
            None => self.store().approval(&scope, id).await,
        }
    }

    /// Follows the approvals that are made or changed from now on.
    pub async fn read_approvals(&self, scope: Scope) -> Result<ApprovalReader> {
        let hints = self.store().hints().approvals();
        let start = self.store().now().await?;
        Ok(ApprovalReader { runs: self.clone(), scope, hints, start, newest: start, seen: HashMap::new() })
    }
}

pub(crate) struct ApprovalReader {
    runs: Runs,
    scope: Scope,
    hints: watch::Receiver<()>,
    start: Timestamp,
    /// The database's time at the last look.
    newest: Timestamp,
    /// The changes that are recent enough to be read again.
    seen: HashMap<ApprovalId, (Timestamp, ApprovalStatus)>,
}

impl ApprovalReader {
    /// Waits for some to change. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Vec<Approval>, StoreError> {
        loop {
            self.hints.mark_unchanged();
            let store = self.runs.store();
            let now = patiently(|| store.now()).await?;
            let lag = i64::try_from(COMMIT_LAG.as_micros()).unwrap_or_default();
            let since =
                Timestamp::from_micros(self.newest.micros() - lag).max(Timestamp::from_micros(self.start.micros() - 1));
            let mut recent = Vec::new();
            loop {
                let page = Page { limit: PAGE, offset: recent.len() };
                recent.extend(patiently(|| store.approvals_changed(&self.scope, since, page)).await?);
                if recent.len() < page.offset + PAGE {
                    break;
                }
            }
            self.newest = now;
            self.seen.retain(|_, (at, _)| *at > since);
            recent.retain(|(at, approval)| {
                self.seen.insert(approval.pause.id.clone(), (*at, approval.status)) != Some((*at, approval.status))
            });
            if !recent.is_empty() {
                return Ok(recent.into_iter().map(|(_, approval)| approval).collect());
            }
            self.runs.0.pause(&mut self.hints, 4 * POLL).await?;
        }
    }
}
