//! How someone stands against a quota.

use schemars::JsonSchema;
use serde::Serialize;

use super::Time;
use crate::{
    base::{Identity, Object, Tenant},
    domain::{self, Per, Period},
    thread::Resource,
};

/// How a tenant or a person stands against one quota.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct QuotaStanding {
    per: Per,
    tenant: Option<Tenant>,
    /// Null for a tenant's quota.
    user: Option<Identity>,
    period: Option<Period>,
    /// Null if it caps only `concurrent_runs`.
    resets_at: Option<Time>,
    /// Those of `cost`, `tokens`, `model_calls` and `concurrent_runs` that the quota has.
    caps: Object,
    /// How much of each is used.
    used: Object,
    /// Whether new runs are refused, and runs in progress fail before their next model call.
    used_up: bool,
}

impl From<&domain::QuotaStanding> for QuotaStanding {
    fn from(standing: &domain::QuotaStanding) -> Self {
        let domain::QuotaStanding { quota, holder, count, resets_at, running } = standing;
        let (mut caps, mut used) = (Object::new(), Object::new());
        for resource in Resource::ALL {
            if let Some((cap, amount)) = quota.caps().cap(resource).zip(count.of(resource)) {
                caps.insert(resource.name().to_owned(), resource.written(cap));
                used.insert(resource.name().to_owned(), resource.written(amount));
            }
        }
        if let Some((cap, running)) = quota.concurrent_runs.zip(*running) {
            caps.insert("concurrent_runs".to_owned(), cap.get().into());
            used.insert("concurrent_runs".to_owned(), running.into());
        }
        Self {
            per: quota.per,
            tenant: holder.tenant(),
            user: (quota.per == Per::User).then(|| holder.identity()),
            period: quota.period,
            resets_at: resets_at.map(Time),
            caps,
            used,
            used_up: standing.refusal().is_some(),
        }
    }
}
