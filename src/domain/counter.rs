//! Counts of what models were asked for, which all nodes share and nothing refunds.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    base::{Owner, RunId, Timestamp},
    thread::{Budget, Cost, Resource},
};

/// How long a budget's counter outlives its last use. An approval may keep a task waiting for weeks.
const BUDGET_LIFETIME: Duration = Duration::from_hours(90 * 24);

/// The order is that in which they are locked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Counter {
    pub owner: Owner,
    pub name: String,
    pub expires_at: Timestamp,
}

impl Counter {
    /// Of a budget that an agent shares with its background tasks. It is named after the run that began it.
    pub fn of_budget(owner: &Owner, id: RunId) -> Self {
        Self { owner: owner.clone(), name: format!("budget {id}"), expires_at: Timestamp::now() + BUDGET_LIFETIME }
    }

    pub fn is(&self, other: &Self) -> bool {
        (&self.owner, &self.name) == (&other.owner, &other.name)
    }
}

/// What a counter holds, or is to be raised by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Count {
    pub model_calls: u64,
    pub tokens: u64,
    pub cost: Cost,
}

impl Count {
    /// A call counts as it begins, so that neither a crash nor a cancel hides it.
    pub const ONE_CALL: Self = Self { model_calls: 1, tokens: 0, cost: Cost(0) };

    /// `None` for what counters do not count.
    pub fn of(&self, resource: Resource) -> Option<f64> {
        match resource {
            Resource::ModelCalls => Some(self.model_calls as f64),
            Resource::Tokens => Some(self.tokens as f64),
            Resource::Cost => Some(self.cost.units()),
            Resource::ToolCalls | Resource::Seconds => None,
        }
    }

    /// The caps of which it has used at least this percentage.
    pub fn reaching(&self, percent: u8, caps: &Budget) -> Vec<Resource> {
        let reaches = |resource: &Resource| match (self.of(*resource), caps.cap(*resource)) {
            (Some(used), Some(cap)) => used * 100.0 >= cap * f64::from(percent),
            _ => false,
        };
        Resource::ALL.into_iter().filter(reaches).collect()
    }

    /// The caps that it has used up, as a part of a sentence.
    pub fn used_up(&self, caps: &Budget) -> Option<String> {
        let describe = |resource: Resource| Some(resource.standing(self.of(resource)?, caps.cap(resource)?));
        let reached: Vec<_> = self.reaching(100, caps).into_iter().filter_map(describe).collect();
        (!reached.is_empty()).then(|| reached.join(", "))
    }
}

/// The budget of an agent above a background task, which the task's model calls count against.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParentBudget {
    /// See [`Counter::of_budget`].
    pub id: RunId,
    pub agent: String,
    /// As they were when the task was given its work.
    pub caps: Budget,
}
