//! Approvals: one row for each pause, decided at most once.

use std::sync::Arc;

use super::{
    Page, Rest, Result, Scope, Store, StoreError, Subject, codec,
    db::Tx,
    deliveries,
    hints::Hint,
    sql::{Row, Sql, Terms, sql},
};
use crate::thread::*;

const SELECT: &str = "SELECT approval_id, thread_id, run_id, owner, agent, status, pause, verdict, created_at, \
     changed_at, expires_at FROM @approvals";

#[derive(Debug, Clone, Default)]
pub(crate) struct ApprovalQuery {
    pub status: Option<ApprovalStatus>,
    pub thread_id: Option<ThreadId>,
    pub agent: Option<String>,
    /// The name of one of its actions.
    pub tool: Option<String>,
    pub newest_first: bool,
}

/// Answers to approvals, which the run that carries them will act on.
#[derive(Debug, Clone)]
pub(crate) struct Decisions {
    pub answers: Vec<(ApprovalId, Vec<Decision>)>,
    /// `None` when time has decided.
    pub by: Option<Arc<Principal>>,
    /// Whether an approval that is no longer pending is an error, or is passed over.
    pub strict: bool,
}

impl Store {
    pub async fn approval(&self, scope: &Scope, id: &ApprovalId) -> Result<Approval> {
        let query = sql!(SELECT).push_with(" WHERE approval_id = ?", id).and_approval_shown_to(scope);
        approval_from(&self.db.one(query).await?.ok_or_else(|| StoreError::not_found("approval", id))?)
    }

    /// What the run that resumes an approval inherits.
    pub async fn paused_spec(&self, id: &ApprovalId) -> Result<RunSpec> {
        let row = self.db.one(sql!("SELECT spec FROM @approvals WHERE approval_id = $1", id)).await?;
        row.ok_or_else(|| StoreError::not_found("approval", id))?.json("spec")
    }

    pub async fn approvals(&self, scope: &Scope, query: &ApprovalQuery, page: Page) -> Result<Vec<Approval>> {
        let search = (sql!(SELECT).push(" WHERE true").and_approval_shown_to(scope))
            .and("status = ?", query.status)
            .and("thread = (SELECT key FROM @threads WHERE thread_id = ?)", query.thread_id)
            .and("agent = ?", query.agent.as_ref())
            .and_terms(Terms::of_names(query.tool.as_deref()));
        let order = if query.newest_first { "created_at DESC, approval_id DESC" } else { "created_at, approval_id" };
        let search = search.push(" ORDER BY ").push(order).page(page);
        // A thread has few, so one plan suits every search of them.
        let rows = if query.thread_id.is_some() { self.db.all(search).await? } else { self.db.search(search).await? };
        rows.iter().map(approval_from).collect()
    }

    /// The database's clock, which [`Self::approvals_changed`] goes by.
    pub async fn now(&self) -> Result<Timestamp> {
        self.db.one(sql!("SELECT @now AS now")).await?.map_or(Ok(Timestamp::now()), |row| row.get("now"))
    }

    /// The approvals made or changed after a time, in that order, each with the time.
    pub async fn approvals_changed(
        &self,
        scope: &Scope,
        after: Timestamp,
        page: Page,
    ) -> Result<Vec<(Timestamp, Approval)>> {
        let query = sql!(SELECT).push_with(" WHERE changed_at > ?", after).and_approval_shown_to(scope);
        let rows = self.db.all(query.push(" ORDER BY changed_at, approval_id").page(page)).await?;
        rows.iter().map(|row| Ok((row.get("changed_at")?, approval_from(row)?))).collect()
    }

    /// The pending approvals that expire soonest. The index holds no others.
    pub async fn next_expiries(&self, limit: usize) -> Result<Vec<(ApprovalId, Timestamp)>> {
        let select = format!("SELECT approval_id, expires_at {} LIMIT {limit}", self.expiring_approvals());
        self.db
            .all(sql!(select))
            .await?
            .iter()
            .map(|row| Ok((row.get("approval_id")?, row.get("expires_at")?)))
            .collect()
    }

    /// The rest of a query for the pending approvals that expire, soonest first.
    pub(super) fn expiring_approvals(&self) -> String {
        let index = if self.db.is_postgres() { "" } else { "INDEXED BY approvals_expiring" };
        format!("FROM @approvals {index} WHERE status = 'pending' AND expires_at IS NOT NULL ORDER BY expires_at")
    }

    /// The decisions that have been made about some pauses.
    pub async fn verdicts(&self, pauses: &[ApprovalId]) -> Result<Vec<(ApprovalId, Verdict)>> {
        let decided = sql!("SELECT approval_id, verdict FROM @approvals WHERE verdict IS NOT NULL");
        let rows = self.db.all(decided.and_in("approval_id", pauses)).await?;
        rows.iter().map(|row| Ok((row.get("approval_id")?, row.json("verdict")?))).collect()
    }
}

/// Records decisions about the approvals of a locked thread. The lock is what makes each happen once.
pub(super) async fn decide(tx: &mut Tx, thread: &Thread, decisions: &Decisions, run: RunId) -> Result<Vec<Approval>> {
    let mut decided = Vec::new();
    for (id, answers) in &decisions.answers {
        let query = sql!(SELECT).push_with(" WHERE approval_id = ?", id).push_with(" AND thread = ?", thread.key);
        let mut approval = match tx.one(query).await?.as_ref().map(approval_from).transpose()? {
            Some(approval) => approval,
            None if decisions.strict => return Err(StoreError::not_found("approval", id)),
            None => continue,
        };
        let is_expiring = decisions.by.is_none() && approval.status == ApprovalStatus::Pending;
        match approval.why_closed() {
            _ if is_expiring => {}
            Some(reason) if decisions.strict => return Err(StoreError::NotPending(reason)),
            Some(_) => continue,
            None => {
                if let Some(who) = &decisions.by {
                    admit(tx, &approval, who).await?;
                }
                approval.pause.check(answers)?;
            }
        }
        let by = decisions.by.as_ref().map(|who| who.identity.clone());
        let verdict = Verdict { decisions: answers.clone(), by, at: Timestamp::now(), resumed_run: run };
        approval.status = if verdict.by.is_some() { ApprovalStatus::Decided } else { ApprovalStatus::Expired };
        let record = "UPDATE @approvals SET status = $2, verdict = $3, changed_at = @now WHERE approval_id = $1";
        tx.write(sql!(record, id, approval.status, codec::to_json(&verdict)));
        tx.hint_everywhere(Hint::Approvals);
        decided.push(Approval { verdict: Some(verdict), ..approval });
    }
    Ok(decided)
}

/// Refuses someone who may not decide an approval. Every route's decisions come through here.
async fn admit(tx: &mut Tx, approval: &Approval, who: &Principal) -> Result<()> {
    let rules = || approval.pause.requests.iter().map(|request| &request.review.deciders);
    let mut started_by = None;
    if rules().any(|deciders| deciders.others_only)
        && let Some(row) = tx.one(sql!("SELECT spec FROM @approvals WHERE approval_id = $1", approval.pause.id)).await?
    {
        started_by = row.json::<RunSpec>("spec")?.options.started_by;
    }
    let requesters = || [&approval.owner].into_iter().chain(&started_by);
    rules().try_for_each(|deciders| deciders.admit(who, requesters())).map_err(StoreError::Forbidden)
}

impl Store {
    /// Makes a locked thread's approvals agree with its open pauses: a pending one without a pause is
    /// abandoned, and, given who asks, a pause without a row gets one.
    pub(super) async fn settle(
        &self,
        tx: &mut Tx,
        thread: ThreadKey,
        asker: Option<&RunInfo>,
        rest: &Rest,
    ) -> Result<()> {
        let Some(pauses) = &rest.pauses else { return Ok(()) };
        let abandon = "UPDATE @approvals SET status = 'abandoned', changed_at = @now \
             WHERE thread = $1 AND status = 'pending'";
        let abandon =
            pauses.iter().fold(sql!(abandon, thread), |rest, open| rest.and("approval_id <> ?", Some(&open.id)));
        let mut changed = !tx.all(abandon.push(" RETURNING approval_id")).await?.is_empty();
        if let Some(asker) = asker {
            for pause in pauses {
                if tx.one(insertion(thread, asker, pause)).await?.is_none() {
                    continue;
                }
                changed = true;
                if pause.timeout().is_some() {
                    tx.hint_here(Hint::Expiries);
                }
                if self.announces_approvals {
                    deliveries::add(tx, thread, "", &Subject::Approval(pause.id.clone())).await?;
                }
            }
        }
        if changed {
            tx.hint_everywhere(Hint::Approvals);
        }
        Ok(())
    }
}

/// The run that asked a thread's newest approval.
pub(super) async fn latest_asker(tx: &mut Tx, thread: ThreadKey) -> Result<Option<RunInfo>> {
    let newest =
        "SELECT run_id, thread_id, owner, spec FROM @approvals WHERE thread = $1 ORDER BY created_at DESC LIMIT 1";
    let Some(row) = tx.one(sql!(newest, thread)).await? else { return Ok(None) };
    let (id, thread_id) = (row.get("run_id")?, row.get("thread_id")?);
    Ok(Some(RunInfo { id, thread_id, owner: row.get("owner")?, spec: row.json("spec")? }))
}

/// Gives no row if the pause already has one.
fn insertion(thread: ThreadKey, asker: &RunInfo, pause: &Pause) -> Sql {
    let now = Timestamp::now();
    sql!(
        "INSERT INTO @approvals (approval_id, thread, thread_id, run_id, owner, agent, status, spec, terms, pause, \
         created_at, changed_at, expires_at) VALUES ($1, $2, $3, $4, $5, $6, 'pending', $7, $8, $9, $10, @now, $11) \
         ON CONFLICT DO NOTHING RETURNING approval_id",
        pause.id,
        thread,
        asker.thread_id,
        asker.id,
        asker.owner,
        asker.spec.agent,
        codec::to_json(&asker.spec),
        terms_of(pause),
        codec::pack(pause),
        now,
        pause.timeout().map(|after| now + after),
    )
}

/// What finds an approval: the names of its actions, and whom it is addressed to.
fn terms_of(pause: &Pause) -> Terms {
    let names = Terms::of_names(pause.requests.iter().map(|request| request.action.name.as_str()));
    let addressees = pause.requests.iter().flat_map(|request| request.review.deciders.addressees()).cloned();
    Terms([names.0, Terms::of_parties(addressees).0].concat())
}

fn approval_from(row: &Row) -> Result<Approval> {
    Ok(Approval {
        pause: row.unpack("pause")?,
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
