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
            "SELECT queued, queued_for, approvals, approvals_for, \
               (SELECT count(*) FROM @runs WHERE ending IS NULL AND node IS NULL) - queued AS deferred \
             FROM (SELECT count(*) AS queued, @now - min(not_before) AS queued_for FROM @runs AS run \
                   WHERE ending IS NULL AND node IS NULL AND not_before <= @now AND NOT EXISTS \
                   (SELECT 1 FROM @runs WHERE thread = run.thread AND ending IS NULL AND seq < run.seq)) AS queue, \
                  (SELECT count(*) AS approvals, @now - min(created_at) AS approvals_for FROM @approvals \
                   WHERE status = 'pending') AS inbox"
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
