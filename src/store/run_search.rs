//! Runs across threads, and what people have said of them.

use super::{
    Result, Store, StoreError, codec,
    listing::{Listing, Table},
    runs,
    sql::{Row, sql},
    usage,
};
use crate::{
    base::{RunId, ThreadId},
    domain::{Feedback, Page, RunQuery, RunStatus, RunSummary, Scope},
};

static SUMMARIES: Table<RunSummary> = Table {
    from: "@runs",
    columns: concat!(
        "run_id, thread_id, owner, status, fingerprint, created_at, started_at, updated_at, ",
        usage::columns!()
    ),
    json: &["spec", "ending", "feedback"],
    packed: &[],
    identify: |query, row| Ok(query.push_with(" AND run_id = ?", row.get::<RunId>("run_id")?)),
    decode: summary_from,
};

impl Store {
    /// Newest first.
    pub async fn search_runs(&self, scope: &Scope, query: &RunQuery, page: Page) -> Result<Listing<RunSummary>> {
        let is_scored = query.min_score.is_some() || query.max_score.is_some();
        // Each is spelt as the partial index for it is.
        let of_status = match query.status {
            Some(RunStatus::Pending | RunStatus::Running) => " AND ending IS NULL",
            Some(RunStatus::Error | RunStatus::Timeout | RunStatus::Interrupted) => {
                " AND status IN ('error', 'timeout', 'interrupted')"
            }
            Some(RunStatus::Success) | None => "",
        };
        let of_feedback = match query.has_feedback.or(is_scored.then_some(true)) {
            Some(true) => " AND score IS NOT NULL",
            Some(false) => " AND score IS NULL",
            None => "",
        };
        let search = (SUMMARIES.select(page).push(" WHERE @listed").and_in_reach_of(scope))
            .push(of_status)
            .push(of_feedback)
            .and("run_id = ?", query.id)
            .and("status = ?", query.status)
            .and("agent = ?", query.agent.as_ref())
            .and("owner = ?", query.owner.as_ref())
            .and("created_at >= ?", query.from)
            .and("created_at < ?", query.until)
            .and("score >= ?", query.min_score)
            .and("score <= ?", query.max_score)
            .push(" ORDER BY created_at DESC, run_id DESC")
            .page(page);
        Listing::read(&self.db, &SUMMARIES, || self.db.search(search.clone())).await
    }

    /// Replaces any that the run has.
    pub async fn set_feedback(&self, scope: &Scope, thread: ThreadId, run: RunId, feedback: &Feedback) -> Result<()> {
        let set = "UPDATE @runs SET score = $3, feedback = $4 WHERE run_id = $1 AND thread_id = $2";
        let set = sql!(set, run, thread, feedback.score, codec::to_json(feedback)).and_owned_by(scope);
        let changed = self.db.one(set.push(" RETURNING run_id")).await?;
        changed.map(drop).ok_or_else(|| StoreError::not_found("run", run))
    }
}

fn summary_from(row: &Row) -> Result<RunSummary> {
    let run = runs::run_from(row)?;
    Ok(RunSummary {
        spent: run.ending.as_ref().map(|_| usage::tally_from(row)).transpose()?,
        started_at: row.optional("started_at")?,
        feedback: row.optional_json("feedback")?,
        run,
    })
}
