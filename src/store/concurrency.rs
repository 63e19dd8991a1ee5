//! Holding tenants and people to their quotas of concurrent runs, over all nodes.
//!
//! Such runs always go through the queue, so that a claim can count them.

use std::collections::HashMap;

use super::{
    Result, Store,
    db::Tx,
    sql::{Row, Sql, sql},
    usage,
};
use crate::{base::Owner, domain::Quota};

/// Whether one more of an owner's runs may begin. A refusal names the quota's holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Room {
    Yes,
    Full(Owner),
    /// Another node is claiming under that quota just now.
    Contested(Owner),
}

impl Store {
    /// How many runs are at work under a quota that this owner holds.
    pub async fn running_under(&self, holder: &Owner) -> Result<u64> {
        count_from(self.db.one(counting(holder)).await?)
    }

    /// Each count is taken under a lock that lasts until the claim commits, so no two nodes give the last place away.
    pub(super) async fn room_to_run(&self, tx: &mut Tx, quotas: &[Quota], owner: &Owner) -> Result<Room> {
        for quota in quotas {
            let Some((most, holder)) = quota.concurrent_runs.zip(quota.holder(owner)) else { continue };
            // Not waited for, since this transaction holds threads that the other may want.
            let lock = "SELECT 1 WHERE pg_try_advisory_xact_lock(hashtextextended('runs of ' || $1, 0))";
            if self.is_shared() && tx.one(sql!(lock, holder)).await?.is_none() {
                return Ok(Room::Contested(holder));
            }
            if count_from(tx.one(counting(&holder)).await?)? >= most.get().into() {
                return Ok(Room::Full(holder));
            }
        }
        Ok(Room::Yes)
    }
}

/// Those who have as many runs at work as they may. One query finds them all, however many they are.
pub(super) async fn full_holders(tx: &mut Tx, quotas: &[Quota]) -> Result<Vec<Owner>> {
    if quotas.iter().all(|quota| quota.concurrent_runs.is_none()) {
        return Ok(Vec::new());
    }
    let by_owner = "SELECT owner, count(*) AS count FROM @runs WHERE status = 'running' GROUP BY owner";
    let mut running = HashMap::<_, u64>::new();
    for row in tx.all(sql!(by_owner)).await? {
        let owner = row.get("owner")?;
        for (place, quota) in quotas.iter().enumerate() {
            let Some((most, holder)) = quota.concurrent_runs.zip(quota.holder(&owner)) else { continue };
            *running.entry((place, most, holder)).or_default() += usage::count(&row, "count")?;
        }
    }
    let full = running.into_iter().filter(|((_, most, _), count)| *count >= most.get().into());
    Ok(full.map(|((.., holder), _)| holder).collect())
}

fn counting(holder: &Owner) -> Sql {
    let running = sql!("SELECT count(*) AS count FROM @runs WHERE status = 'running'");
    if holder.is_shared() { running.and_tenant_of(holder) } else { running.and("owner = ?", Some(holder)) }
}

fn count_from(row: Option<Row>) -> Result<u64> {
    row.map_or(Ok(0), |row| usage::count(&row, "count"))
}
