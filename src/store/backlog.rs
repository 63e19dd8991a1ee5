//! What waits, on all nodes together.

use std::time::Duration;

use super::{Result, Store, StoreError, sql::sql};

pub(crate) struct Backlog {
    /// Runs that any node with room could take now.
    pub queued: Waiting,
    /// Runs that are delayed, or behind another run of their thread.
    pub deferred: usize,
    pub approvals: Waiting,
}

pub(crate) struct Waiting {
    pub count: usize,
    /// Zero if there is none.
    pub longest: Duration,
}

impl Store {
    pub async fn backlog(&self) -> Result<Backlog> {
        let all = self.db.one(sql!(
            "SELECT queued, queued_for, waiting - queued AS deferred, approvals, approvals_for FROM \
               (SELECT count(*) AS waiting, count(ready_at) AS queued, @now - min(ready_at) AS queued_for FROM \
                 (SELECT node, CASE WHEN row_number() OVER (PARTITION BY thread ORDER BY seq) = 1 \
                    AND not_before <= @now THEN not_before END AS ready_at FROM @runs WHERE ending IS NULL) AS active \
                WHERE node IS NULL) AS queue, \
               (SELECT count(*) AS approvals, @now - min(created_at) AS approvals_for FROM @approvals \
                WHERE kind = 'approval' AND status = 'pending') AS inbox"
        ));
        let row = all.await?.ok_or_else(|| StoreError::Broken("counting gave no row".into()))?;
        let number = |column| Ok::<_, StoreError>(row.optional::<i64>(column)?.unwrap_or(0).max(0).unsigned_abs());
        let waiting = |count, age| {
            Ok::<_, StoreError>(Waiting {
                count: number(count)? as usize,
                longest: Duration::from_micros(number(age)?),
            })
        };
        Ok(Backlog {
            queued: waiting("queued", "queued_for")?,
            deferred: number("deferred")? as usize,
            approvals: waiting("approvals", "approvals_for")?,
        })
    }
}
