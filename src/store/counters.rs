//! The counters of quotas and of shared budgets.

use super::{
    Result, Store, deliveries,
    sql::{Row, sql},
    usage::{self, MOST},
    writes::Writes,
};
use crate::{
    domain::{Count, Counter, QuotaStanding},
    thread::Cost,
};

/// What raising a counter does to it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Raise {
    pub before: Count,
    pub after: Count,
}

impl Store {
    pub async fn count(&self, Counter { owner, name, .. }: &Counter) -> Result<Count> {
        let row = self.db.one(sql!("SELECT * FROM @counters WHERE owner = $1 AND name = $2", owner, name)).await?;
        row.as_ref().map_or(Ok(Count::default()), count_from)
    }

    /// Raises counters together, unless `judge` refuses. It is shown each one's raise while they are locked, and gives
    /// the warnings that are to commit with them.
    pub async fn raise_counters<E>(
        &self,
        counters: &[Counter],
        by: Count,
        judge: impl FnOnce(&[Raise]) -> Result<Vec<QuotaStanding>, E>,
    ) -> Result<Result<(), E>> {
        let mut in_order = Vec::from_iter(counters);
        in_order.sort();
        in_order.dedup_by(|one, other| one.is(other));
        // A tenant's own comes first.
        let Some(widest) = in_order.first().map(|counter| counter.owner.clone()) else { return Ok(Ok(())) };
        let [model_calls, tokens, cost] = [by.model_calls, by.tokens, by.cost.0].map(|amount| amount.min(MOST));
        let insert = "INSERT INTO @counters AS counted (model_calls, tokens, cost, owner, name, expires_at) VALUES ";
        let mut upsert = sql!(insert, model_calls.cast_signed(), tokens.cast_signed(), cost.cast_signed());
        for (place, Counter { owner, name, expires_at }) in in_order.into_iter().enumerate() {
            let row = upsert.push(if place == 0 { "" } else { ", " }).push_with("($1, $2, $3, ?", owner);
            upsert = row.push_with(", ?", name).push_with(", ?)", expires_at);
        }
        let upsert = upsert.push(
            " ON CONFLICT (owner, name) DO UPDATE SET model_calls = counted.model_calls + $1, \
             tokens = counted.tokens + $2, cost = counted.cost + $3, expires_at = excluded.expires_at RETURNING *",
        );

        let _turn = self.raising.lock(widest).await;
        let mut tx = self.db.begin().await?;
        let raise = |after: Count| Raise {
            before: Count {
                model_calls: after.model_calls.saturating_sub(model_calls),
                tokens: after.tokens.saturating_sub(tokens),
                cost: Cost(after.cost.0.saturating_sub(cost)),
            },
            after,
        };
        let raises: Vec<_> = counts_from(&tx.all(upsert).await?, counters)?.into_iter().map(raise).collect();
        let warnings = match judge(&raises) {
            Ok(warnings) => warnings,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut writes = Writes::default();
        warnings.into_iter().for_each(|warning| deliveries::add_for_quota(&mut writes, warning));
        tx.apply(writes).await?;
        tx.commit().await.map(Ok)
    }
}

/// One count for each counter, in their order.
fn counts_from(rows: &[Row], counters: &[Counter]) -> Result<Vec<Count>> {
    let mut counts = vec![Count::default(); counters.len()];
    for row in rows {
        let found = Counter { owner: row.get("owner")?, name: row.get("name")?, expires_at: row.get("expires_at")? };
        for (place, _) in counters.iter().enumerate().filter(|(_, counter)| counter.is(&found)) {
            counts[place] = count_from(row)?;
        }
    }
    Ok(counts)
}

fn count_from(row: &Row) -> Result<Count> {
    let [model_calls, tokens, cost] = ["model_calls", "tokens", "cost"].map(|column| usage::count(row, column));
    Ok(Count { model_calls: model_calls?, tokens: tokens?, cost: Cost(cost?) })
}
