//! The config's quotas, and what they ask of the rest of it.

use std::{collections::BTreeSet, sync::Arc};

use super::ResolvedModel;
use crate::{
    config::{Config, Faults},
    domain::Quota,
};

pub(super) fn compile(config: &Config, models: &[ResolvedModel], faults: &mut Faults) -> Arc<[Quota]> {
    for quota in &config.quotas {
        // It goes by what is written, since a value that cannot be read has a fault of its own.
        let has = |key| quota.node.get(key).is_some_and(|value| !value.is_null());
        let caps_spending = ["cost", "tokens", "model_calls"].into_iter().any(has);
        if caps_spending && !has("period") {
            faults
                .add(quota.position(), "say when the count starts again: add `period: hour`, `day`, `week` or `month`");
        } else if !caps_spending && !has("concurrent_runs") {
            faults.add(quota.position(), "this caps nothing; add `cost`, `tokens`, `model_calls` or `concurrent_runs`");
        }
    }
    if let Some(quota) = config.quotas.iter().find(|quota| quota.cost.is_some()) {
        let names: BTreeSet<_> = models.iter().map(|model| model.spec.to_string()).collect();
        for name in names {
            if config.prices.get(&name).is_none() && !faults.is_left_out(&name) {
                faults
                    .add(quota.node.under("cost").position(), format!("`{name}` has no price; add it under `prices`"));
            }
        }
    }
    config.quotas.iter().map(|quota| quota.value.clone()).collect()
}
