//! Quotas: turning a client's new run away, and showing how someone stands.

use super::{Result, Service, ServiceError, error::if_found, planner::Planned};
use crate::{
    base::{Identity, Owner, Timestamp},
    domain::{Count, InputKind, NewRun, QuotaStanding, Scope},
    thread::WaitKind,
};

impl Service {
    /// Against each quota that applies to the caller, or to the person whom an admin names.
    pub async fn quota_standings(&self, scope: &Scope, user: Option<&Identity>) -> Result<Vec<QuotaStanding>> {
        let owner = scope.person(user.unwrap_or(&scope.owner.identity()));
        if owner != scope.owner && !scope.everyone {
            return Err(ServiceError::forbidden("only an admin may see someone else's quotas"));
        }
        let mut standings = self.spending_of(&owner).await?;
        for standing in standings.iter_mut().filter(|standing| standing.quota.concurrent_runs.is_some()) {
            standing.running = Some(self.store().running_under(&standing.holder).await?);
        }
        Ok(standings)
    }

    /// Refuses new work for an owner whose quota is used up. What resolves a wait is no new work.
    pub(super) async fn check_quotas(&self, scope: &Scope, Planned { run, resolutions }: &Planned) -> Result<()> {
        let is_new_work =
            resolutions.is_none() && matches!(run.input.kind, InputKind::Input(_) | InputKind::Continue(_));
        if !is_new_work || !self.registry().quotas.iter().any(|quota| quota.caps_spending()) {
            return Ok(());
        }
        let standings = self.spending_of(&self.owner_of(scope, run).await?).await?;
        let refusals = standings.iter().filter_map(|standing| Some((standing.resets_at?, standing.refusal()?)));
        match refusals.max() {
            Some((until, refusal)) if !self.answers_a_question(scope, run).await? => {
                Err(ServiceError::over_quota(refusal, until.since(Timestamp::now())))
            }
            _ => Ok(()),
        }
    }

    async fn spending_of(&self, owner: &Owner) -> Result<Vec<QuotaStanding>> {
        let (mut standings, now) = (Vec::new(), Timestamp::now());
        for quota in self.registry().quotas.iter() {
            let Some(holder) = quota.holder(owner) else { continue };
            standings.push(match quota.counter(owner, now) {
                Some(counter) => QuotaStanding::new(quota, &counter, self.store().count(&counter).await?),
                None => QuotaStanding {
                    quota: quota.clone(),
                    holder,
                    count: Count::default(),
                    resets_at: None,
                    running: None,
                },
            });
        }
        Ok(standings)
    }

    /// Only an admin can run on a thread that is someone else's.
    async fn owner_of(&self, scope: &Scope, run: &NewRun) -> Result<Owner> {
        let thread = if scope.everyone { if_found(self.store().thread(scope, run.thread_id).await)? } else { None };
        Ok(thread.map_or_else(|| scope.owner.clone(), |thread| thread.owner))
    }

    async fn answers_a_question(&self, scope: &Scope, run: &NewRun) -> Result<bool> {
        let pending = if_found(self.pending_waits(scope, run.thread_id).await)?.unwrap_or_default();
        Ok(run.may_answer && pending.iter().any(|record| record.wait.kind() == WaitKind::Question && !record.kept))
    }
}
