//! Deciding approvals.

use std::sync::Arc;

use super::Runs;
use crate::{
    domain::{Approval, InputKind, NewRun, Principal, RunOptions, Scope, Strategy},
    store::{Decisions, Result},
    thread::{Decision, Update},
};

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
        let run = NewRun::new(approval.thread_id, spec, InputKind::Resume(Update::default()));
        let decisions = Decisions { answers: vec![(id.clone(), decisions)], by, strict: true };
        let scope = Scope::of(approval.owner.clone());
        match self.start(&scope, run, Some(decisions)).await?.decided.pop() {
            Some(decided) => Ok(decided),
            // The commit's answer was lost, and the run was found afterwards.
            None => self.store().approval(&scope, id).await,
        }
    }
}
