//! Listing, deciding and expiring approvals.

use std::sync::Arc;

use super::{Listing, Result, Service, planner::Planned};
use crate::{
    base::{ThreadId, WaitId},
    domain::{InputKind, NewRun, Page, Principal, RunOptions, Scope, Strategy, WaitQuery, WaitRecord},
    fairness::Held,
    store::{Decisions, ReaderInterest, StoreError},
    thread::{Decision, Update},
};

impl Service {
    pub async fn list_approvals(&self, scope: &Scope, query: &WaitQuery, page: Page) -> Result<Listing<WaitRecord>> {
        Ok(self.store().approvals(scope, query, page).await?)
    }

    /// It is counted against the owner of the request at hand.
    pub async fn approval(&self, scope: &Scope, id: &WaitId) -> Result<Held<WaitRecord>> {
        Ok(self.store().held_approval(scope, id).await?)
    }

    pub async fn pending_approvals(&self, scope: &Scope, thread: ThreadId) -> Result<Vec<WaitRecord>> {
        Ok(self.store().pending_approvals(scope, thread).await?.into_iter().map(|(approval, _)| approval).collect())
    }

    /// Decides an approval as the caller, and gives it as it then is.
    pub async fn decide(&self, scope: &Scope, id: &WaitId, decisions: Vec<Decision>) -> Result<WaitRecord> {
        let approval = self.store().approval(scope, id).await?;
        if let Some(reason) = approval.why_closed() {
            return Err(StoreError::NotPending(reason).into());
        }
        self.catalog.check_decisions(&approval, &decisions)?;
        self.record_decisions(&approval, decisions, Some(scope.who.clone())).await
    }

    /// Decides an approval as its config says to when nobody has in time.
    pub async fn expire_approval(&self, id: &WaitId) -> Result<WaitRecord> {
        let approval = self.store().approval(&Scope::system(), id).await?;
        self.record_decisions(&approval, approval.wait.decisions_at_expiry(), None).await
    }

    /// Records a decision and queues the run that acts on it, in one transaction.
    async fn record_decisions(
        &self,
        approval: &WaitRecord,
        decisions: Vec<Decision>,
        by: Option<Arc<Principal>>,
    ) -> Result<WaitRecord> {
        let id = &approval.wait.id;
        let mut spec = self.store().paused_spec(id).await?;
        spec.options = RunOptions {
            strategy: Strategy::Enqueue,
            resumable: true,
            interrupt_before: Vec::new(),
            interrupt_after: Vec::new(),
            ..spec.options
        };
        let run = NewRun::new(approval.thread_id, spec, InputKind::Resume(Update::default()));
        let decisions = Decisions { answers: vec![(id.clone(), decisions)], by, strict: true };
        let scope = Scope::of(approval.owner.clone());
        let planned = Planned { run, decisions: Some(decisions) };
        match self.accept(&scope, planned, ReaderInterest::Nothing).await?.decided.pop() {
            Some(decided) => Ok(decided),
            // The commit's answer was lost, and the run was found afterwards.
            None => Ok(self.store().approval(&scope, id).await?),
        }
    }
}
