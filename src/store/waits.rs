//! Reading waits. Each has one row, in the table `approvals`, whose name is from when they were the only kind.

use std::time::Duration;

use super::{
    Result, Store, StoreError,
    listing::{Listing, Table},
    sql::{Row, Sql, Terms, sql},
    threads,
};
use crate::{
    base::{Owner, ThreadId, ThreadKey, Timestamp, WaitId},
    domain::{Page, RunSpec, Scope, Verdict, WaitQuery, WaitRecord, WaitSort, WaitStatus},
    fairness::Held,
    thread::WaitKind,
};

macro_rules! small_columns {
    () => {
        "approval_id, thread_id, run_id, owner, agent, status, kept, created_at, expires_at"
    };
}

pub(super) const SELECT_WITH_SPEC: &str =
    concat!("SELECT ", small_columns!(), ", pause, verdict, spec FROM @approvals");

/// The rest of a query for the resolved waits whose run has ended without journaling that.
pub(super) const OWED_A_RUN: &str =
    "FROM @approvals AS owed WHERE unjournaled = 1 AND (SELECT active_runs FROM @threads WHERE key = owed.thread) = 0";

static WAITS: Table<WaitRecord> = Table {
    from: "@approvals",
    columns: small_columns!(),
    json: &["verdict"],
    packed: &["pause"],
    identify: |query, row| Ok(query.push_with(" AND approval_id = ?", row.get::<WaitId>("approval_id")?)),
    decode: record_from,
};

/// That an approval was made or changed, with just enough to tell who may read it.
#[derive(Debug, Clone)]
pub(crate) struct ApprovalChange {
    pub id: WaitId,
    pub at: Timestamp,
    pub status: WaitStatus,
    pub(super) owner: Owner,
    pub(super) terms: Terms,
}

impl Store {
    /// It is counted against the owner of the request at hand.
    pub async fn held_wait(&self, scope: &Scope, id: &WaitId) -> Result<Held<WaitRecord>> {
        self.find_wait(scope, id, None).await?.ok_or_else(|| StoreError::not_found("wait", id))
    }

    /// The same, for a wait that must be an approval.
    pub async fn held_approval(&self, scope: &Scope, id: &WaitId) -> Result<Held<WaitRecord>> {
        self.find_wait(scope, id, Some(WaitKind::Approval)).await?.ok_or_else(|| StoreError::not_found("approval", id))
    }

    pub async fn approval(&self, scope: &Scope, id: &WaitId) -> Result<WaitRecord> {
        Ok(self.held_approval(scope, id).await?.release())
    }

    async fn find_wait(&self, scope: &Scope, id: &WaitId, kind: Option<WaitKind>) -> Result<Option<Held<WaitRecord>>> {
        let query = WAITS.select(Page::ONE).push_with(" WHERE approval_id = ?", id);
        WAITS.one(&self.db, query.and_test(|test| test.and("kind = ?", kind).and_wait_shown_to(scope))).await
    }

    /// What the run that resumes a wait inherits.
    pub async fn spec_of_wait(&self, id: &WaitId) -> Result<RunSpec> {
        let row = self.db.one(sql!("SELECT spec FROM @approvals WHERE approval_id = $1", id)).await?;
        row.ok_or_else(|| StoreError::not_found("wait", id))?.json("spec")
    }

    /// Anyone's wait, with what the run that resumes it inherits.
    pub async fn wait_with_spec(&self, id: &WaitId) -> Result<(WaitRecord, RunSpec)> {
        let row = self.db.one(sql!(SELECT_WITH_SPEC).push_with(" WHERE approval_id = ?", id)).await?;
        with_spec_from(&row.ok_or_else(|| StoreError::not_found("wait", id))?)
    }

    /// A thread's pending waits, oldest first, each with what the run that resumes it inherits.
    pub async fn pending_waits(&self, scope: &Scope, thread: ThreadId) -> Result<Vec<(WaitRecord, RunSpec)>> {
        let query = threads::and_of_thread(sql!(SELECT_WITH_SPEC).push(" WHERE status = 'pending'"), scope, thread);
        let rows = self.db.all(query.and_test(|test| test.and_wait_shown_to(scope))).await?;
        let mut pending = rows.iter().map(with_spec_from).collect::<Result<Vec<_>>>()?;
        // Sorted here, so that the planner is not drawn to an index that has everyone's in this order.
        pending.sort_by_key(|(record, _)| (record.created_at, record.wait.id.clone()));
        Ok(pending)
    }

    /// Everyone's pending waits of kept calls.
    pub async fn kept_waits(&self) -> Result<Vec<WaitId>> {
        let kept = "SELECT approval_id FROM @approvals WHERE status = 'pending' AND kept = 1 ORDER BY created_at";
        self.db.all(sql!(kept)).await?.iter().map(|row| row.get("approval_id")).collect()
    }

    pub async fn waits(&self, scope: &Scope, query: &WaitQuery, page: Page) -> Result<Listing<WaitRecord>> {
        let search = WAITS.select(page).push(" WHERE true").and_wait_shown_to(scope);
        let search = match query.thread_id {
            Some(thread) => {
                threads::and_of_thread(search, scope, thread).and_test(|test| test.and("kind = ?", query.kind))
            }
            None => search.and("kind = ?", query.kind),
        };
        let addressees = (!query.addressees.is_empty()).then(|| Terms::of_parties(query.addressees.iter().cloned()));
        let search = (search.and("status = ?", query.status))
            .and("agent = ?", query.agent.as_ref())
            .and("status <> ?", query.has_ended.then_some(WaitStatus::Pending))
            .and("expires_at < ?", query.expires_before)
            .and("@terms_meet ? @terms_meet_end", addressees)
            .and_terms(Terms::of_names(query.tool.as_deref()));
        let column = match query.order {
            WaitSort::Creation => "created_at",
            WaitSort::Change => "changed_at",
            WaitSort::Deadline => "expires_at IS NULL, expires_at",
        };
        let direction = if query.descending { " DESC" } else { "" };
        let search = search.push(&format!(" ORDER BY {column}{direction}, approval_id{direction}")).page(page);
        // A thread has few, so one plan suits every search of them.
        let rows = || async {
            let search = search.clone();
            if query.thread_id.is_some() { self.db.all(search).await } else { self.db.search(search).await }
        };
        Listing::read(&self.db, &WAITS, rows).await
    }

    /// The database's clock, which [`Self::approvals_changed`] goes by.
    pub async fn now(&self) -> Result<Timestamp> {
        self.db.one(sql!("SELECT @now AS now")).await?.map_or(Ok(Timestamp::now()), |row| row.get("now"))
    }

    /// Everyone's changes after a time, in that order. A page goes on after the id of the last one's last.
    pub async fn approvals_changed(
        &self,
        (after, after_id): (Timestamp, &WaitId),
        limit: usize,
    ) -> Result<Vec<ApprovalChange>> {
        let select = "SELECT approval_id, changed_at, status, owner, terms FROM @approvals \
             WHERE changed_at >= $1 AND (changed_at > $1 OR approval_id > $2)";
        let select = (sql!(select, after, after_id).and_test(|test| test.push(" AND kind = 'approval'")))
            .push_with(" ORDER BY changed_at, approval_id LIMIT ?", limit);
        let change = |row: &Row| {
            let (id, at, status) = (row.get("approval_id")?, row.get("changed_at")?, row.get("status")?);
            Ok(ApprovalChange { id, at, status, owner: row.get("owner")?, terms: row.get("terms")? })
        };
        self.db.all(select).await?.iter().map(change).collect()
    }

    /// The pending waits whose deadlines come first, each with how long it has left by the database's clock.
    pub async fn next_deadlines(&self, page: Page) -> Result<Vec<(WaitId, Duration)>> {
        let left = "CASE WHEN expires_at > @now THEN expires_at - @now ELSE 0 END";
        let select = format!("SELECT approval_id, {left} AS time_left {}", self.waits_by_deadline());
        let rows = self.db.all(sql!(select).page(page)).await?;
        rows.iter().map(|row| Ok((row.get("approval_id")?, row.get("time_left")?))).collect()
    }

    /// Waits that are due, of the owners who follow this one.
    pub async fn due_waits_after(&self, owner: &Owner, limit: usize) -> Result<Vec<(Owner, WaitId)>> {
        let index = if self.db.is_postgres() { "" } else { "INDEXED BY approvals_expiring_by_owner" };
        let select = format!(
            "SELECT owner, approval_id FROM @approvals {index} WHERE status = 'pending' AND expires_at IS NOT NULL \
             AND owner > $1 AND expires_at <= @now ORDER BY owner, expires_at LIMIT $2"
        );
        let rows = self.db.all(sql!(select, owner, limit)).await?;
        rows.iter().map(|row| Ok((row.get("owner")?, row.get("approval_id")?))).collect()
    }

    /// The rest of a query for the pending waits that have a deadline, soonest first.
    pub(super) fn waits_by_deadline(&self) -> String {
        let index = if self.db.is_postgres() { "" } else { "INDEXED BY approvals_expiring" };
        format!("FROM @approvals {index} WHERE status = 'pending' AND expires_at IS NOT NULL ORDER BY expires_at")
    }

    /// Some resolved waits whose run has ended without journaling that.
    pub async fn waits_owed_a_run(&self, limit: usize) -> Result<Vec<WaitId>> {
        let rows = self.db.all(sql!(format!("SELECT approval_id {OWED_A_RUN} LIMIT $1"), limit)).await?;
        rows.iter().map(|row| row.get("approval_id")).collect()
    }

    /// The resolutions that some waits have had.
    pub async fn verdicts(&self, waits: &[WaitId]) -> Result<Vec<(WaitId, Verdict)>> {
        let resolved = sql!("SELECT approval_id, verdict FROM @approvals WHERE verdict IS NOT NULL");
        let rows = self.db.all(resolved.and_in("approval_id", waits)).await?;
        rows.iter().map(|row| Ok((row.get("approval_id")?, row.json("verdict")?))).collect()
    }

    /// Whether any of these waits is the thread's, open or not.
    pub async fn has_any_wait(&self, thread: ThreadKey, waits: &[WaitId]) -> Result<bool> {
        // Postgres refuses a text with a NUL.
        let possible = waits.iter().filter(|id| !id.contains('\0'));
        let select = sql!("SELECT 1 FROM @approvals WHERE thread = $1", thread).and_in("approval_id", possible);
        Ok(self.db.one(select.push(" LIMIT 1")).await?.is_some())
    }
}

/// Gives a row if a wait holds the thread up: one of this kind, if there is one.
pub(super) fn holding_up(thread: ThreadKey, kind: Option<WaitKind>) -> Sql {
    let pending = sql!("SELECT 1 FROM @approvals WHERE thread = $1 AND status = 'pending'", thread);
    pending.and_test(|test| test.push(" AND kept = 0").and("kind = ?", kind)).push(" LIMIT 1")
}

pub(super) fn with_spec_from(row: &Row) -> Result<(WaitRecord, RunSpec)> {
    Ok((record_from(row)?, row.json("spec")?))
}

fn record_from(row: &Row) -> Result<WaitRecord> {
    Ok(WaitRecord {
        wait: row.unpack("pause")?,
        status: row.get("status")?,
        kept: row.get("kept")?,
        owner: row.get("owner")?,
        thread_id: row.get("thread_id")?,
        run_id: row.get("run_id")?,
        agent: row.get("agent")?,
        created_at: row.get("created_at")?,
        expires_at: row.optional("expires_at")?,
        verdict: row.optional_json("verdict")?,
    })
}
