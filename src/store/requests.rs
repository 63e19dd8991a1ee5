//! Finding runs by the requests that made them: by a request's digest, or by a chain.

use super::{Result, RunRecord, Store, StoreError, runs, sql::sql};
use crate::{
    base::{ChainId, Owner, RunId, ThreadKey, Timestamp},
    domain::Scope,
};

/// A request that made a run.
pub(crate) struct PastRequest {
    pub run: RunId,
    pub digest: String,
    /// Its run was cancelled before it began.
    pub was_withdrawn: bool,
}

impl Store {
    /// The newest of a thread's requests whose digest is known.
    pub async fn last_request(&self, thread: ThreadKey) -> Result<Option<PastRequest>> {
        let select = "SELECT run_id, request_digest, epoch, ending FROM @runs \
             WHERE thread = $1 AND request_digest IS NOT NULL ORDER BY seq DESC LIMIT 1";
        let Some(row) = self.db.one(sql!(select, thread)).await? else { return Ok(None) };
        let was_withdrawn = row.get::<i64>("epoch")? == 0 && row.optional::<String>("ending")?.is_some();
        Ok(Some(PastRequest { run: row.get("run_id")?, digest: row.get("request_digest")?, was_withdrawn }))
    }

    /// Whether a request with this digest has made a run that was not withdrawn, earlier in the thread than `run`.
    pub async fn has_request_before(&self, thread: ThreadKey, digest: &str, run: RunId) -> Result<bool> {
        let select = "SELECT 1 FROM @runs WHERE thread = $1 AND request_digest = $2 \
             AND (epoch <> 0 OR ending IS NULL) AND seq < (SELECT seq FROM @runs WHERE run_id = $3) LIMIT 1";
        Ok(self.db.one(sql!(select, thread, digest, run)).await?.is_some())
    }

    /// The run of an owner's newest request with this digest.
    pub async fn run_of_request(&self, owner: &Owner, digest: &str, since: Timestamp) -> Result<Option<RunRecord>> {
        // `created_at > 0` lets it use the index of the list of runs.
        let recent = sql!(runs::SELECT).push_with(" WHERE owner = ? AND created_at > 0", owner);
        let query = recent.push_with(" AND created_at > ?", since).push_with(" AND request_digest = ?", digest);
        self.db.one(query.push(" ORDER BY created_at DESC LIMIT 1")).await?.as_ref().map(runs::record_from).transpose()
    }

    pub async fn latest_run_of_chain(&self, scope: &Scope, chain: ChainId) -> Result<RunRecord> {
        let query = sql!(runs::SELECT).push_with(" WHERE chain = ?", chain).and_thread_shown_to(scope, "runs.thread");
        let row = self.db.one(query.push(" ORDER BY seq DESC LIMIT 1")).await?;
        runs::record_from(&row.ok_or_else(|| StoreError::not_found("task", chain))?)
    }

    /// Newest first.
    pub async fn active_runs_of_chain(&self, chain: ChainId) -> Result<Vec<RunId>> {
        let select = "SELECT run_id FROM @runs WHERE chain = $1 AND ending IS NULL ORDER BY seq DESC";
        self.db.all(sql!(select, chain)).await?.iter().map(|row| row.get("run_id")).collect()
    }

    /// When its first run was accepted.
    pub async fn start_of_chain(&self, chain: ChainId) -> Result<Timestamp> {
        let row =
            self.db.one(sql!("SELECT created_at FROM @runs WHERE chain = $1 ORDER BY seq LIMIT 1", chain)).await?;
        row.ok_or_else(|| StoreError::not_found("task", chain))?.get("created_at")
    }
}
