//! Erasing a person. A row in `erasures` commits first, so that any node can finish what another began.

use super::{Result, Store, audit, sql::sql, usage};
use crate::{
    base::{Owner, ThreadId},
    domain::AuditEntry,
};

const ROWS_AT_ONCE: usize = 1000;

/// The tables that may have many of one owner's rows, each with the rest of its key.
const LARGE_TABLES: [(&str, &str); 4] =
    [("prompts", "prompt_id"), ("items", "namespace, key"), ("cached_replies", "key"), ("counters", "name")];

impl Store {
    /// Their crons go at once, since those would make new threads. The config's own would be back at the next start.
    pub async fn begin_erasure(&self, entry: &AuditEntry) -> Result<()> {
        let mut tx = self.db.begin().await?;
        tx.run(sql!("INSERT INTO @erasures (owner) VALUES ($1) ON CONFLICT DO NOTHING", entry.owner)).await?;
        tx.run(sql!("DELETE FROM @crons WHERE owner = $1 AND declared_as IS NULL", entry.owner)).await?;
        tx.run(audit::insertion(entry)).await?;
        tx.commit().await
    }

    /// Some of those whose erasure is not finished.
    pub async fn unfinished_erasures(&self, limit: usize) -> Result<Vec<Owner>> {
        let rows = self.db.all(sql!("SELECT owner FROM @erasures LIMIT $1", limit)).await?;
        rows.iter().map(|row| row.get("owner")).collect()
    }

    pub async fn some_threads_of(&self, owner: &Owner, limit: usize) -> Result<Vec<ThreadId>> {
        let rows = self.db.all(sql!("SELECT thread_id FROM @threads WHERE owner = $1 LIMIT $2", owner, limit)).await?;
        rows.iter().map(|row| row.get("thread_id")).collect()
    }

    /// Deletes a batch of what is left once their threads have gone. True if that has finished the erasure.
    pub async fn erase_more(&self, owner: &Owner) -> Result<bool> {
        for (table, key) in LARGE_TABLES {
            let some = format!("SELECT {key} FROM @{table} WHERE owner = $1 LIMIT $2");
            let delete = format!("DELETE FROM @{table} WHERE owner = $1 AND ({key}) IN ({some}) RETURNING 1");
            if !self.db.all(sql!(delete, owner, ROWS_AT_ONCE)).await?.is_empty() {
                return Ok(false);
            }
        }
        let mut tx = self.db.begin().await?;
        // Taking the row first keeps two nodes from both adding up the usage.
        if tx.one(sql!("DELETE FROM @erasures WHERE owner = $1 RETURNING 1", owner)).await?.is_some() {
            for table in ["assistants", "assistant_versions", "notices", "sign_ins"] {
                tx.run(sql!(format!("DELETE FROM @{table} WHERE owner = $1"), owner)).await?;
            }
            // What they spent is still their tenant's to pay.
            usage::reassign(&mut tx, owner, &Owner::shared_within(owner.tenant().as_ref())).await?;
        }
        tx.commit().await?;
        Ok(true)
    }
}
