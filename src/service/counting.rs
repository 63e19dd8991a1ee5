//! Counting a run's model calls against its owner's quotas, and against the budgets that it shares with other runs.
//!
//! The counters are outside any journal, so no rollback or deletion refunds them.

use std::{convert::Infallible, sync::Arc};

use super::Catalog;
use crate::{
    agent::RunError,
    base::Timestamp,
    domain::{Count, Counter, ParentBudget, Quota, QuotaStanding, RunInfo},
    fairness::spawn_for,
    store::{Raise, Result, Store, retry_while_db_down},
    thread::Failure,
};

/// The counters that one run's model calls raise just now. With none, nothing asks the database.
pub(super) struct Counting {
    store: Store,
    counters: Vec<Counter>,
    /// One for each counter.
    caps: Vec<Cap>,
    warns: bool,
}

enum Cap {
    Quota(Quota),
    Parent(ParentBudget),
    /// The loop holds a run to its own budget, since it may have to ask for more.
    Own,
}

impl Counting {
    pub fn new(catalog: &Catalog, run: &RunInfo) -> Self {
        let (now, options) = (Timestamp::now(), &run.spec.options);
        let registry = catalog.registry();
        let quotas = registry
            .quotas
            .iter()
            .filter_map(|quota| Some((quota.counter(&run.owner, now)?, Cap::Quota(quota.clone()))));
        let parents = options.parent_budgets.iter();
        let parents = parents.map(|budget| (Counter::of_budget(&run.owner, budget.id), Cap::Parent(budget.clone())));
        let own = options.shared_budget.map(|id| (Counter::of_budget(&run.owner, id), Cap::Own));
        let (counters, caps) = quotas.chain(parents).chain(own).unzip();
        Self { store: catalog.store.clone(), counters, caps, warns: catalog.webhooks.quotas.is_some() }
    }

    /// Counts a call that is about to be made, or says why it may not be.
    pub async fn begin_call(self, run: &RunInfo) -> Result<Result<(), Failure>> {
        let judge = |counting: &Self, raises: &[Raise]| counting.refusal(raises).map_or(Ok(()), Err);
        self.raise(run, Count::ONE_CALL, judge).await
    }

    /// Adds what a call has used.
    pub async fn end_call(self, run: &RunInfo, used: Count) -> Result<()> {
        self.raise(run, used, |_, _| Ok::<_, Infallible>(())).await.map(drop)
    }

    /// In a task of its own, so that a cancel cannot keep a call from being counted.
    async fn raise<E: Send + 'static>(
        self,
        run: &RunInfo,
        by: Count,
        judge: fn(&Self, &[Raise]) -> Result<(), E>,
    ) -> Result<Result<(), E>> {
        if self.counters.is_empty() {
            return Ok(Ok(()));
        }
        let counting = Arc::new(self);
        let attempt = move || {
            let counting = counting.clone();
            async move {
                let judge = |raises: &[Raise]| judge(&counting, raises).map(|()| counting.warnings(raises));
                counting.store.raise_counters(&counting.counters, by, judge).await
            }
        };
        spawn_for(run.owner.clone(), retry_while_db_down(attempt)).await?
    }

    fn refusal(&self, raises: &[Raise]) -> Option<Failure> {
        self.counters.iter().zip(&self.caps).zip(raises).find_map(|((counter, cap), raise)| match cap {
            Cap::Quota(quota) => {
                Some(Failure::new(RunError::OVER_QUOTA, QuotaStanding::new(quota, counter, raise.before).refusal()?))
            }
            Cap::Parent(ParentBudget { agent, caps, .. }) => {
                let used_up = raise.before.used_up(caps)?;
                Some(Failure::new(
                    RunError::OVER_BUDGET,
                    format!("`{agent}` and its tasks have used up its budget: {used_up}"),
                ))
            }
            Cap::Own => None,
        })
    }

    fn warnings(&self, raises: &[Raise]) -> Vec<QuotaStanding> {
        let warnings =
            self.counters.iter().zip(&self.caps).zip(raises).filter_map(|((counter, cap), raise)| match cap {
                Cap::Quota(quota) if self.warns && quota.is_newly_near(&raise.before, &raise.after) => {
                    Some(QuotaStanding::new(quota, counter, raise.after))
                }
                _ => None,
            });
        warnings.collect()
    }
}
