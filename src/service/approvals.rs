//! What an approver needs in order to decide, and to see what came of it.

use super::{Listing, Result, Service, error::if_found, shown_context::shown_context};
use crate::{
    base::{WaitId, object_weight},
    domain::{ActionDetails, ApprovalDetails, Page, Scope, WaitQuery, WaitRecord, WaitStatus},
    fairness::{Held, Permit},
    thread::{AccessRole, Party},
};

/// How many approvals that the caller may not decide are passed over in the search for those that they may.
const PASSED_OVER: usize = 1000;

/// The furthest that such a search reads, whatever its offset.
const MOST_READ: usize = 10_000;

impl Service {
    /// The places in a listing of a page of the approvals that the caller may decide.
    pub async fn approvals_to_decide(
        &self,
        scope: &Scope,
        query: WaitQuery,
        page: Page,
    ) -> Result<(Listing<WaitRecord>, Vec<usize>)> {
        // One that names nobody is addressed to all approvers, and its owner and admins may decide it too.
        let addressees = scope.who.parties().chain([Party::Role(AccessRole::Approver)]).collect();
        let wanted = page.offset.saturating_add(page.limit);
        let candidates = Page { limit: wanted.saturating_add(PASSED_OVER).min(MOST_READ), offset: 0 };
        let listing = self.list_waits(scope, &WaitQuery { addressees, ..query }, candidates).await?;
        let picked = listing.pick(wanted, |record| record.check_decider(&scope.who, None).ok()).await?;
        Ok((listing, picked.into_iter().skip(page.offset).map(|(place, ())| place).collect()))
    }

    pub async fn approval_details(&self, scope: &Scope, id: &WaitId) -> Result<Held<ApprovalDetails>> {
        let record = self.store().approval(scope, id).await?;
        let spec = self.store().spec_of_wait(id).await?;
        let requests = record.wait.requests();
        let mut actions: Vec<_> = requests.iter().map(|_| ActionDetails::default()).collect();
        let owners_scope = Scope::of(record.owner.clone());
        if let Some(verdict) = &record.verdict {
            let run = if_found(self.run(&owners_scope, record.thread_id, verdict.resumed_run).await)?;
            if let Some(run) = run {
                for (action, item) in actions.iter_mut().zip(self.calls_asked_about(&run, requests).await?) {
                    action.outcome = item.map(|item| (item.status, item.span.error));
                }
            }
        } else if record.status == WaitStatus::Pending {
            for (action, changed) in actions.iter_mut().zip(self.changes_to_files(&record, &spec).await?) {
                action.file_changed = changed;
            }
        }
        let refusal = record.check_decider(&scope.who, spec.options.started_by.as_ref()).err();
        let known = self.catalog.agent(&owners_scope, &spec.agent);
        let schema = known.as_ref().and_then(|known| known.agent.context_schema.as_ref());
        let context = shown_context(spec.context, schema);
        let weight = object_weight(&context);
        Ok(Permit::for_about(weight).await?.hold(ApprovalDetails { refusal, context, actions }, weight))
    }
}
