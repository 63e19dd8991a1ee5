//! Giving all that one owner has to another, which is how data from before tenants gets one.

use std::time::Duration;

use super::{Result, Store, StoreError, admission, crons, db::Tx, prompts, sql::sql, usage};
use crate::base::Owner;

/// The tables in which only the column changes.
const PLAIN_TABLES: [&str; 9] =
    ["threads", "runs", "approvals", "items", "assistants", "assistant_versions", "notices", "chunks", "pins"];

/// The tables whose rows hold only for the owner that they were made for, or have been copied.
const DROPPED_TABLES: [&str; 4] = ["cached_replies", "counters", "prompts", "sign_ins"];

/// How much of each kind was given.
pub(crate) type Reassigned = Vec<(&'static str, i64)>;

impl Store {
    /// Changes everything or nothing. No node may be running, since runs in memory would keep the old owner.
    pub async fn reassign(&self, from: &Owner, to: &Owner) -> Result<Reassigned> {
        let mut tx = self.db.begin().await?;
        if self.is_shared() && tx.one(sql!("SELECT 1 FROM @nodes WHERE seen_at + lease > @now")).await?.is_some() {
            return Err(StoreError::Refused("a node is using the database; stop all of them first".to_owned()));
        }
        if tx.one(sql!("SELECT 1 FROM @erasures WHERE owner IN ($1, $2)", from, to)).await?.is_some() {
            return Err(StoreError::Refused("their erasure is not finished; let a node run for a while".to_owned()));
        }
        refuse_clashes(&mut tx, from, to).await?;
        let mut counts = Vec::new();
        for table in ["threads", "items", "assistants", "crons"] {
            let row = tx.one(sql!(format!("SELECT count(*) AS count FROM @{table} WHERE owner = $1"), from)).await?;
            counts.push((table, row.map_or(Ok(0), |row| row.get("count"))?));
        }

        let keep = self.objects.as_ref().map(|objects| objects.keep).unwrap_or_default();
        drop_chunks_that_both_have(&mut tx, from, to, keep).await?;
        // If both have a thread of one name, the name goes on meaning the one that is in the tenant.
        let unname =
            "UPDATE @threads SET name = NULL WHERE owner = $1 AND name IN (SELECT name FROM @threads WHERE owner = $2)";
        tx.run(sql!(unname, from, to)).await?;
        for table in PLAIN_TABLES {
            tx.run(sql!(format!("UPDATE @{table} SET owner = $2 WHERE owner = $1"), from, to)).await?;
        }
        tx.run(prompts::reassigning(from, to)).await?;
        for table in DROPPED_TABLES {
            tx.run(sql!(format!("DELETE FROM @{table} WHERE owner = $1"), from)).await?;
        }
        tx.run(admission::reassigning_keys(from, to)).await?;
        crons::reassign(&mut tx, from, to).await?;
        usage::reassign(&mut tx, from, to).await?;
        tx.commit().await?;
        Ok(counts)
    }
}

/// One of the two would be lost, so a person has to choose.
async fn refuse_clashes(tx: &mut Tx, from: &Owner, to: &Owner) -> Result<()> {
    let same_id = |table, id| {
        let theirs =
            format!("SELECT {id} AS id FROM @{table} WHERE {id} IN (SELECT {id} FROM @{table} WHERE owner = $1)");
        sql!(theirs, from).and_tenant_of(to).push(" LIMIT 1")
    };
    for (kind, query) in
        [("thread", same_id("threads", "thread_id")), ("assistant", same_id("assistants", "assistant_id"))]
    {
        if let Some(row) = tx.one(query).await? {
            let id: uuid::Uuid = row.get("id")?;
            return Err(StoreError::Refused(format!("the tenant has its own {kind} `{id}`; delete one of the two")));
        }
    }
    let same_item = "SELECT namespace, key FROM @items WHERE owner = $2 \
         AND (namespace, key) IN (SELECT namespace, key FROM @items WHERE owner = $1) LIMIT 1";
    if let Some(row) = tx.one(sql!(same_item, from, to)).await? {
        let (namespace, key): (String, String) = (row.get("namespace")?, row.get("key")?);
        let namespace = namespace.trim_end_matches('.');
        return Err(StoreError::Refused(format!(
            "`{to}` has their own item `{key}` in `{namespace}`; delete one of the two"
        )));
    }
    Ok(())
}

/// The pins that were on them hold the other owner's from then on. Their objects stay for `keep`, as any chunk's do.
async fn drop_chunks_that_both_have(tx: &mut Tx, from: &Owner, to: &Owner, keep: Duration) -> Result<()> {
    let twins = "FROM @chunks WHERE owner = $1 AND digest IN (SELECT digest FROM @chunks WHERE owner = $2)";
    let spare =
        format!("INSERT INTO @spare_objects (object, due_at) SELECT object, @now + $3 {twins} AND object IS NOT NULL");
    tx.run(sql!(spare, from, to, keep)).await?;
    tx.run(sql!(format!("DELETE {twins}"), from, to)).await
}
