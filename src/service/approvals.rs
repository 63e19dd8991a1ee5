//! What an approver needs in order to decide, and to see what came of it.

use serde_json::Value;

use super::{Listing, Result, Service, error::if_found};
use crate::{
    base::{Object, WaitId, names_a_credential, object_weight},
    domain::{ActionDetails, ApprovalDetails, Page, Scope, Sealed, WaitQuery, WaitRecord, WaitStatus},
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
            for (action, request) in actions.iter_mut().zip(requests) {
                let Some(seen) = &request.review.file else { continue };
                action.file_changed = self.has_file_changed(&record, &spec, seen).await?;
            }
        }
        let refusal = record.check_decider(&scope.who, spec.options.started_by.as_ref()).err();
        let mut context = spec.context;
        hide_secrets(&mut context);
        let weight = object_weight(&context);
        Ok(Permit::for_about(weight).await?.hold(ApprovalDetails { refusal, context, actions }, weight))
    }
}

/// It goes by names too, since an agent without a `context_schema` has declared no field secret.
fn hide_secrets(object: &mut Object) {
    for (name, value) in object {
        if names_a_credential(name) || Sealed::text(value).is_some() {
            *value = "***".into();
        } else {
            hide_secrets_within(value);
        }
    }
}

fn hide_secrets_within(value: &mut Value) {
    match value {
        Value::Object(object) => hide_secrets(object),
        Value::Array(items) => items.iter_mut().for_each(hide_secrets_within),
        _ => {}
    }
}
