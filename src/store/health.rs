//! Whether the database can take work.

use std::time::Duration;

use super::{Result, Store, StoreError, sql::sql};
use crate::base::NodeId;

/// A small write can fit where a larger one has just failed, so it is not believed until this much later.
const DISTRUST: Duration = Duration::from_secs(3);

/// Less room than this for a SQLite file counts as a full disk.
const LEAST_FREE_BYTES: u64 = 1 << 20;

impl Store {
    pub async fn ping(&self) -> Result<()> {
        self.db.all(sql!("SELECT 1")).await.map(drop)
    }

    /// Whether the database takes no writes, as a standby does not. Fails if it does not answer.
    pub async fn is_read_only(&self) -> Result<bool> {
        if !self.db.is_postgres() {
            return self.ping().await.map(|()| false);
        }
        let read_only = self.db.one(sql!("SELECT 1 WHERE current_setting('transaction_read_only') = 'on'")).await?;
        Ok(read_only.is_some())
    }

    /// Fails if the database's disk cannot store anything.
    pub async fn check_storage(&self, node: NodeId) -> Result<()> {
        if self.db.free_bytes().is_some_and(|free| free < LEAST_FREE_BYTES) {
            return Err(StoreError::Unavailable("its disk is full".into()));
        }
        let Some(failed_at) = *self.db.storage_failed_at().lock() else { return Ok(()) };
        if failed_at.elapsed() < DISTRUST {
            return Err(StoreError::Unavailable("its disk is full or failing".into()));
        }
        // A node that is not ready gets no requests, whose writes would show that the disk is well again.
        let write = "INSERT INTO @nodes (node, seen_at) VALUES ($1, @now) \
             ON CONFLICT (node) DO UPDATE SET seen_at = excluded.seen_at";
        // On SQLite a row of this node's would make it look alive to the next start.
        let writer = if self.is_shared() { node } else { NodeId(uuid::Uuid::nil()) };
        self.db.all(sql!(write, writer)).await?;
        self.db.storage_failed_at().lock().take_if(|latest| *latest == failed_at);
        Ok(())
    }
}
