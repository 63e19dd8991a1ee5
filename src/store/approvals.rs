//! Approvals: one row for each pause, decided at most once.

use std::{sync::Arc, time::Duration};

use super::{
    Result, StatusUpdate, Store, StoreError, codec,
    db::Tx,
    deliveries,
    hints::{Hint, Reach},
    listing::{Listing, Table},
    runs,
    sql::{Row, Sql, Terms, sql},
    writes::Writes,
};
use crate::{
    base::{Owner, RunId, ThreadId, ThreadKey, Timestamp, WaitId},
    domain::{Page, Principal, RunInfo, RunSpec, Scope, Verdict, WaitQuery, WaitRecord, WaitStatus},
    fairness::Held,
    thread::{Decision, Wait},
};

macro_rules! columns {
    () => {
        "approval_id, thread_id, run_id, owner, agent, status, pause, verdict, created_at, changed_at, expires_at"
    };
}

const SELECT_WITH_SPEC: &str = concat!("SELECT ", columns!(), ", spec FROM @approvals");

static APPROVALS: Table<WaitRecord> = Table {
    from: "@approvals",
    columns: "approval_id, thread_id, run_id, owner, agent, status, created_at, expires_at",
    json: &["verdict"],
    packed: &["pause"],
    identify: |query, row| Ok(query.push_with(" AND approval_id = ?", row.get::<WaitId>("approval_id")?)),
    decode: approval_from,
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

/// Answers to approvals, which the run that carries them will act on.
#[derive(Debug, Clone)]
pub(crate) struct Decisions {
    pub answers: Vec<(WaitId, Vec<Decision>)>,
    /// `None` when time has decided.
    pub by: Option<Arc<Principal>>,
    /// Whether an approval that is no longer pending is an error, or is passed over.
    pub strict: bool,
}

impl Store {
    pub async fn approval(&self, scope: &Scope, id: &WaitId) -> Result<WaitRecord> {
        Ok(self.held_approval(scope, id).await?.release())
    }

    /// The same, counted against the owner of the request at hand.
    pub async fn held_approval(&self, scope: &Scope, id: &WaitId) -> Result<Held<WaitRecord>> {
        let query = APPROVALS.select(Page::ONE).push_with(" WHERE approval_id = ?", id);
        let approval = APPROVALS.one(&self.db, query.and_test(|test| test.and_approval_shown_to(scope))).await?;
        approval.ok_or_else(|| StoreError::not_found("approval", id))
    }

    /// What the run that resumes an approval inherits.
    pub async fn paused_spec(&self, id: &WaitId) -> Result<RunSpec> {
        let row = self.db.one(sql!("SELECT spec FROM @approvals WHERE approval_id = $1", id)).await?;
        row.ok_or_else(|| StoreError::not_found("approval", id))?.json("spec")
    }

    /// A thread's pending approvals, oldest first, each with what the run that resumes it inherits.
    pub async fn pending_approvals(&self, scope: &Scope, thread: ThreadId) -> Result<Vec<(WaitRecord, RunSpec)>> {
        let pending = " WHERE thread = (SELECT key FROM @threads WHERE thread_id = ?) AND status = 'pending'";
        let query = sql!(SELECT_WITH_SPEC).push_with(pending, thread);
        let rows = self.db.all(query.and_test(|test| test.and_approval_shown_to(scope))).await?;
        let mut pending = rows.iter().map(with_spec_from).collect::<Result<Vec<_>>>()?;
        // Sorted here, so that the planner is not drawn to an index that has everyone's in this order.
        pending.sort_by_key(|(approval, _)| (approval.created_at, approval.wait.id.clone()));
        Ok(pending)
    }

    pub async fn approvals(&self, scope: &Scope, query: &WaitQuery, page: Page) -> Result<Listing<WaitRecord>> {
        let search = (APPROVALS.select(page).push(" WHERE true").and_approval_shown_to(scope))
            .and("status = ?", query.status)
            .and("thread = (SELECT key FROM @threads WHERE thread_id = ?)", query.thread_id)
            .and("agent = ?", query.agent.as_ref())
            .and_terms(Terms::of_names(query.tool.as_deref()));
        let order = if query.newest_first { "created_at DESC, approval_id DESC" } else { "created_at, approval_id" };
        let search = search.push(" ORDER BY ").push(order).page(page);
        // A thread has few, so one plan suits every search of them.
        let rows = || async {
            let search = search.clone();
            if query.thread_id.is_some() { self.db.all(search).await } else { self.db.search(search).await }
        };
        Listing::read(&self.db, &APPROVALS, rows).await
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
             WHERE changed_at >= $1 AND (changed_at > $1 OR approval_id > $2) ORDER BY changed_at, approval_id LIMIT $3";
        let change = |row: &Row| {
            let (id, at, status) = (row.get("approval_id")?, row.get("changed_at")?, row.get("status")?);
            Ok(ApprovalChange { id, at, status, owner: row.get("owner")?, terms: row.get("terms")? })
        };
        self.db.all(sql!(select, after, after_id, limit)).await?.iter().map(change).collect()
    }

    /// The pending approvals that expire soonest, each with how long it has left by the database's clock.
    pub async fn next_expiries(&self, page: Page) -> Result<Vec<(WaitId, Duration)>> {
        let left = "CASE WHEN expires_at > @now THEN expires_at - @now ELSE 0 END";
        let select = format!("SELECT approval_id, {left} AS time_left {}", self.expiring_approvals());
        let rows = self.db.all(sql!(select).page(page)).await?;
        rows.iter().map(|row| Ok((row.get("approval_id")?, row.get("time_left")?))).collect()
    }

    /// The rest of a query for the pending approvals that expire, soonest first.
    pub(super) fn expiring_approvals(&self) -> String {
        let index = if self.db.is_postgres() { "" } else { "INDEXED BY approvals_expiring" };
        format!("FROM @approvals {index} WHERE status = 'pending' AND expires_at IS NOT NULL ORDER BY expires_at")
    }

    /// The decisions that have been made about some pauses.
    pub async fn verdicts(&self, waits: &[WaitId]) -> Result<Vec<(WaitId, Verdict)>> {
        let decided = sql!("SELECT approval_id, verdict FROM @approvals WHERE verdict IS NOT NULL");
        let rows = self.db.all(decided.and_in("approval_id", waits)).await?;
        rows.iter().map(|row| Ok((row.get("approval_id")?, row.json("verdict")?))).collect()
    }
}

impl Decisions {
    /// Reads the approvals that these are about.
    pub(super) fn subjects(&self, thread: ThreadKey) -> Sql {
        let ids = self.answers.iter().map(|(id, _)| id);
        sql!(SELECT_WITH_SPEC).push_with(" WHERE thread = ?", thread).and_in("approval_id", ids)
    }

    /// Each decision happens once because the writes commit only if the thread is as it was when the
    /// [subjects](Self::subjects) were read.
    pub(super) fn record(&self, writes: &mut Writes, subjects: &[Row], run: RunId) -> Result<Vec<WaitRecord>> {
        let subjects = subjects.iter().map(with_spec_from).collect::<Result<Vec<_>>>()?;
        let mut decided = Vec::new();
        for (id, answers) in &self.answers {
            let (approval, spec) = match subjects.iter().find(|(approval, _)| approval.wait.id == *id) {
                Some(subject) => subject,
                None if self.strict => return Err(StoreError::not_found("approval", id)),
                None => continue,
            };
            let is_expiring = self.by.is_none() && approval.status == WaitStatus::Pending;
            match approval.why_closed() {
                _ if is_expiring => {}
                Some(reason) if self.strict => return Err(StoreError::NotPending(reason)),
                Some(_) => continue,
                None => {
                    self.by.as_ref().map_or(Ok(()), |who| admit(approval, spec, who))?;
                    approval.wait.check(answers)?;
                }
            }
            let by = self.by.as_ref().map(|who| who.identity.clone());
            let verdict = Verdict { decisions: answers.clone(), by, at: Timestamp::now(), resumed_run: run };
            let status = if verdict.by.is_some() { WaitStatus::Decided } else { WaitStatus::Expired };
            let record = "UPDATE @approvals SET status = $2, verdict = $3, changed_at = @now WHERE approval_id = $1 AND @allowed";
            writes.push(sql!(record, id, status, codec::to_json(&verdict)));
            decided.push(WaitRecord { status, verdict: Some(verdict), ..approval.clone() });
        }
        if !decided.is_empty() {
            writes.hint(Hint::Approvals, Reach::Soon);
        }
        Ok(decided)
    }
}

/// Refuses someone who may not decide an approval. Every route's decisions come through here.
fn admit(approval: &WaitRecord, paused: &RunSpec, who: &Principal) -> Result<()> {
    let requesters = || [&approval.owner].into_iter().chain(&paused.options.started_by);
    let mut rules = approval.wait.requests.iter().map(|request| &request.review.deciders);
    rules.try_for_each(|deciders| deciders.admit(who, requesters())).map_err(StoreError::Forbidden)
}

impl Store {
    /// Makes a thread's approvals agree with its open pauses: a pending one without a pause is
    /// abandoned, and, given who asks, a pause without a row gets one.
    pub(super) fn settle(
        &self,
        writes: &mut Writes,
        thread: ThreadKey,
        asker: Option<&RunInfo>,
        status: &StatusUpdate,
    ) {
        let Some(waits) = &status.waits else { return };
        let abandon = "UPDATE @approvals SET status = 'abandoned', changed_at = @now \
             WHERE thread = $1 AND status = 'pending' AND @allowed";
        writes.push(
            waits.iter().fold(sql!(abandon, thread), |others, open| others.and("approval_id <> ?", Some(&open.id))),
        );
        writes.hint(Hint::Approvals, Reach::Soon);
        let Some(asker) = asker else { return };
        for wait in waits {
            if self.announces_approvals {
                deliveries::add_for_approval(writes, thread, &asker.owner, &wait.id);
            }
            writes.push(insertion(thread, asker, wait));
            if wait.timeout().is_some() {
                writes.hint(Hint::Expiries, Reach::Here);
            }
        }
    }
}

/// The run that asked a thread's newest approval.
pub(super) async fn latest_asker(tx: &mut Tx, thread: ThreadKey) -> Result<Option<RunInfo>> {
    let newest =
        "SELECT run_id, thread_id, owner, spec FROM @approvals WHERE thread = $1 ORDER BY created_at DESC LIMIT 1";
    tx.one(sql!(newest, thread)).await?.as_ref().map(runs::info_from).transpose()
}

/// Does nothing if the pause already has a row.
fn insertion(thread: ThreadKey, asker: &RunInfo, wait: &Wait) -> Sql {
    let now = Timestamp::now();
    sql!(
        "INSERT INTO @approvals (approval_id, thread, thread_id, run_id, owner, agent, status, spec, terms, pause, \
         created_at, changed_at, expires_at) SELECT $1, $2, $3, $4, $5, $6, 'pending', $7, $8, $9, $10, @now, $11 \
         WHERE @allowed ON CONFLICT DO NOTHING",
        wait.id,
        thread,
        asker.thread_id,
        asker.id,
        asker.owner,
        asker.spec.agent,
        codec::to_json(&asker.spec),
        terms_of(wait),
        codec::pack(wait),
        now,
        wait.timeout().map(|after| now + after),
    )
}

/// What finds an approval: the names of its actions, and whom it is addressed to.
fn terms_of(wait: &Wait) -> Terms {
    let names = Terms::of_names(wait.requests.iter().map(|request| request.action.name.as_str()));
    let addressees = wait.requests.iter().flat_map(|request| request.review.deciders.addressees()).cloned();
    Terms([names.0, Terms::of_parties(addressees).0].concat())
}

fn with_spec_from(row: &Row) -> Result<(WaitRecord, RunSpec)> {
    Ok((approval_from(row)?, row.json("spec")?))
}

fn approval_from(row: &Row) -> Result<WaitRecord> {
    Ok(WaitRecord {
        wait: row.unpack("pause")?,
        status: row.get("status")?,
        owner: row.get("owner")?,
        thread_id: row.get("thread_id")?,
        run_id: row.get("run_id")?,
        agent: row.get("agent")?,
        created_at: row.get("created_at")?,
        expires_at: row.optional("expires_at")?,
        verdict: row.optional_json("verdict")?,
    })
}
