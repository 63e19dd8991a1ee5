//! Dropping what has expired. Any node may do it, and several at once.

use std::time::Duration;

use super::{Result, Store, sql::sql, threads};
use crate::{
    base::{ThreadKey, Timestamp},
    domain::{Pruning, Thread, ThreadStatus, Ttl},
};

/// What became of a thread whose time was up.
pub(crate) enum Expired {
    Deleted(Thread),
    /// It is for the caller to prune, and does not expire again until it has been used.
    ToPrune(Thread),
}

impl Store {
    /// Deletes expired items, replies, counters and prompts, long-dead nodes, and the events of runs that ended a while ago.
    pub async fn sweep(&self, keep_events: Duration) -> Result<()> {
        let statements = [
            sql!(
                "DELETE FROM @events WHERE NOT EXISTS (SELECT 1 FROM @runs WHERE run_id = events.run_id \
                 AND (ending IS NULL OR updated_at > @now - $1))",
                keep_events,
            ),
            sql!("DELETE FROM @items WHERE expires_at <= @now"),
            sql!("DELETE FROM @cached_replies WHERE expires_at <= @now"),
            sql!("DELETE FROM @counters WHERE expires_at <= @now - $1", Duration::from_secs(3600)),
            sql!("DELETE FROM @nodes WHERE seen_at + lease < @now - $1", Duration::from_secs(3600)),
        ];
        for statement in statements {
            self.db.all(statement).await?;
        }
        self.drop_unused_prompts().await?;
        self.free_space().await
    }

    /// Gives the pages of deleted rows back to the file system. Postgres sees to this itself.
    pub async fn free_space(&self) -> Result<()> {
        if !self.db.is_postgres() {
            self.db.all(sql!("PRAGMA incremental_vacuum(10000)")).await?;
        }
        Ok(())
    }

    /// Some threads whose time is up and that have no run.
    pub async fn expired_threads(&self, keep_events: Duration, limit: usize) -> Result<Vec<ThreadKey>> {
        let select = "SELECT key FROM @threads WHERE expires_at <= @now AND active_runs = 0 \
             AND (on_expiry <> $1 OR updated_at <= @now - $2) ORDER BY expires_at LIMIT $3";
        self.db
            .all(sql!(select, Pruning::Temporary, keep_events, limit))
            .await?
            .iter()
            .map(|row| row.get("key"))
            .collect()
    }

    /// Takes a thread that cannot be expired out of the others' way for a while.
    pub async fn postpone_expiry(&self, key: ThreadKey, by: Duration) -> Result<()> {
        let postpone = "UPDATE @threads SET expires_at = @now + $2 WHERE key = $1 AND expires_at <= @now";
        self.db.all(sql!(postpone, key, by)).await.map(drop)
    }

    /// Deletes a thread whose time is up, unless something is owed on it. A temporary one is kept for `keep_failed`
    /// if one of its runs has failed or has feedback.
    pub async fn expire_thread(&self, key: ThreadKey, keep_failed: Duration) -> Result<Option<Expired>> {
        let mut tx = self.db.begin().await?;
        let Some(thread) = threads::try_lock(&mut tx, key).await?.map(|locked| locked.thread) else { return Ok(None) };
        let now = Timestamp::now();
        let due = |ttl: &Ttl| thread.status != ThreadStatus::Busy && thread.updated_at + ttl.after <= now;
        let Some(ttl) = thread.ttl.filter(due) else { return Ok(None) };
        let delivering = tx.one(sql!("SELECT 1 FROM @deliveries WHERE thread = $1", key)).await?.is_some();
        let open = "SELECT 1 FROM @approvals WHERE thread = $1 AND (status = 'pending' OR unjournaled = 1)";
        let waiting = tx.one(sql!(open, key)).await?.is_some();
        let kept_until = thread.updated_at + keep_failed;
        let failed_or_scored = "SELECT 1 FROM @runs WHERE thread = $1 AND (status = 'error' OR score IS NOT NULL)";
        let is_kept = kept_until > now && tx.one(sql!(failed_or_scored, key)).await?.is_some();
        let expire_at = |time: Option<Timestamp>| sql!("UPDATE @threads SET expires_at = $2 WHERE key = $1", key, time);
        let expired = match ttl.strategy {
            Pruning::KeepLatest => tx.run(expire_at(None)).await.map(|()| Some(Expired::ToPrune(thread)))?,
            // Whatever resolves or abandons the wait sets the time again.
            Pruning::Temporary if waiting => tx.run(expire_at(None)).await.map(|()| None)?,
            Pruning::Temporary if is_kept => tx.run(expire_at(Some(kept_until))).await.map(|()| None)?,
            _ if delivering => tx.run(expire_at(Some(now + Duration::from_secs(60)))).await.map(|()| None)?,
            Pruning::Delete | Pruning::Temporary => {
                threads::delete(&mut tx, &thread).await.map(|()| Some(Expired::Deleted(thread)))?
            }
        };
        tx.commit().await?;
        Ok(expired)
    }
}
