//! Putting runs in the queue, and cancelling them.

use std::time::Duration;

use super::{
    Offer, Resolutions, Result, RunRecord, Store, StoreError,
    admission::{Accepted, Admission, Request, scoped_key},
    codec, commits, crash,
    db::Tx,
    deliveries,
    hints::{Hint, Reach},
    notices, runs,
    sql::sql,
    threads::{self, Seen},
    writes::Writes,
};
use crate::{
    base::{Epoch, Owner, RunId, ThreadId, ThreadKey, Timestamp},
    domain::{
        CancelAction, Idempotency, IfMissing, NewRun, NewThread, Pruning, RunStatus, Scope, Strategy, ThreadStatus, Ttl,
    },
    thread::Ending,
};

/// A temporary thread stays while its last run's events do, and at least until a waiter has read its result.
const TEMPORARY: Ttl = Ttl { after: Duration::from_secs(5), strategy: Pruning::Temporary };

impl Store {
    /// Queues a run, together with the resolutions that it carries, and claims it if it can start now.
    pub async fn accept(
        &self,
        scope: &Scope,
        new: &NewRun,
        resolutions: Option<&Resolutions>,
        offer: &Offer,
    ) -> Result<Accepted> {
        let request = Request { scope, new, resolutions, offer };
        let attempt = async {
            if let Some(accepted) = self.accept_unlocked(&request).await? {
                return Ok(accepted);
            }
            let mut tx = self.db.begin().await?;
            let accepted = accept_locked(&mut tx, &request).await?;
            crash::around(tx.commit()).await.map(|()| accepted)
        };
        let error = match attempt.await {
            Ok(accepted) => return Ok(accepted),
            Err(error) => error,
        };
        // The same request may have got in meanwhile, or this one may have, with only the answer lost.
        match self.repeated(scope, new.idempotency.as_ref()).await? {
            Some(earlier) => Ok(unclaimed(earlier)),
            None => self.run(scope, new.thread_id, new.id).await.map(unclaimed).or(Err(error)),
        }
    }

    /// The usual way, for a run that can start at once: a read, and a write on condition that nothing
    /// has changed since. `None` if the run must be accepted under the thread's lock.
    async fn accept_unlocked(&self, request: &Request<'_>) -> Result<Option<Accepted>> {
        if request.new.if_missing == IfMissing::CreateTemporary || request.starter().is_none() {
            return Ok(None);
        }
        let seen = match threads::look(&self.db, request.scope, request.new.thread_id).await? {
            Some(seen) if seen.thread.status != ThreadStatus::Busy && request.may_mean(&seen.thread) => seen,
            _ => return Ok(None),
        };
        if let Some(question) = request.open_question(&seen.thread)
            && self.db.one(question).await?.is_some()
        {
            return Err(StoreError::QuestionOpen(seen.thread.id));
        }
        let subjects = match request.resolutions {
            Some(resolutions) => self.db.all(resolutions.subjects(seen.thread.key)).await?,
            None => Vec::new(),
        };
        let Admission { insertion, writes, accepted } = request.plan(seen, &subjects)?;
        match crash::around(self.db.commit_if(insertion, writes)).await {
            Ok(row) => row.map(|row| accepted.numbered(&row)).transpose(),
            // It may yet commit. The lock waits for that, or else changes the revision and prevents it.
            Err(StoreError::Unavailable(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The run that an earlier request with the same idempotency key made.
    pub async fn repeated(&self, scope: &Scope, idempotency: Option<&Idempotency>) -> Result<Option<RunRecord>> {
        let Some(idempotency) = idempotency else { return Ok(None) };
        let query = sql!(runs::SELECT).push_with(" WHERE idempotency_key = ?", scoped_key(scope, idempotency));
        let Some(row) = self.db.one(query).await? else { return Ok(None) };
        if row.get::<String>("request_digest")? != idempotency.request {
            return Err(StoreError::Refused("this `Idempotency-Key` was already used for a different request".into()));
        }
        runs::record_from(&row).map(Some)
    }

    /// Ends a run that has not begun, or asks its worker to stop. Not found if it has already ended.
    pub async fn cancel(&self, scope: &Scope, thread: ThreadId, run: RunId, action: CancelAction) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let thread = threads::lock(&mut tx, scope, thread).await?.thread;
        if cancel(&mut tx, thread.key, Some(run), action).await? == 0 {
            return Err(StoreError::not_found("active run", run));
        }
        tx.commit().await
    }
}

fn unclaimed(record: RunRecord) -> Accepted {
    Accepted { record, claim: None, opening: None, resolved: Vec::new() }
}

/// Queues a run as part of a larger transaction, for whichever node has room.
pub(super) async fn enqueue(tx: &mut Tx, scope: &Scope, new: &NewRun) -> Result<()> {
    accept_locked(tx, &Request { scope, new, resolutions: None, offer: &Offer::default() }).await.map(drop)
}

async fn accept_locked(tx: &mut Tx, request: &Request<'_>) -> Result<Accepted> {
    let Request { new, resolutions, offer, .. } = request;
    let mut seen = lock_or_create(tx, request).await?;
    let thread = &mut seen.thread;
    let busy = thread.status == ThreadStatus::Busy;
    if let Some(question) = request.open_question(thread)
        && tx.one(question).await?.is_some()
    {
        return Err(StoreError::QuestionOpen(thread.id));
    }
    let subjects = match resolutions {
        Some(resolutions) => tx.all(resolutions.subjects(thread.key)).await?,
        None => Vec::new(),
    };
    match new.spec.options.strategy {
        Strategy::Reject if busy => return Err(StoreError::Busy(thread.id)),
        Strategy::Interrupt if busy => drop(cancel(tx, thread.key, None, CancelAction::Interrupt).await?),
        Strategy::Rollback if busy => drop(cancel(tx, thread.key, None, CancelAction::Rollback).await?),
        _ => {}
    }
    let waits = busy || request.starter().is_none();
    if let Some(most) = offer.max_queued.filter(|_| waits) {
        check_room(tx, &thread.owner, most).await?;
    }
    // Nothing is journaled before the first epoch.
    if !waits && thread.epoch != Epoch::default() {
        thread.head = commits::head(tx, thread.key).await?;
    }
    let Admission { insertion, writes, accepted } = request.plan(seen, &subjects)?;
    let row = tx.apply_if(insertion, writes).await?;
    accepted.numbered(&row.ok_or_else(|| StoreError::Exists(format!("run `{}`", new.id)))?)
}

async fn lock_or_create(tx: &mut Tx, request: &Request<'_>) -> Result<Seen> {
    let Request { scope, new, .. } = request;
    let ttl = match new.if_missing {
        IfMissing::Reject => return threads::lock(tx, scope, new.thread_id).await,
        IfMissing::Create => None,
        IfMissing::CreateTemporary => Some(TEMPORARY),
    };
    // A tenant's thread is not in the way of the insert of someone who has none.
    if scope.everyone && scope.owner.tenant_name().is_none() && request.may_be_for_another_tenant() {
        match threads::lock(tx, scope, new.thread_id).await {
            Err(StoreError::NotFound(_)) => {}
            locked => return locked,
        }
    }
    let thread = NewThread { id: new.thread_id, name: None, metadata: new.spec.metadata.clone(), ttl };
    match tx.one(threads::insertion(&scope.owner, &thread, Timestamp::now())).await? {
        Some(row) => threads::seen_from(&row),
        None => threads::lock(tx, scope, new.thread_id).await,
    }
}

/// Takes no lock, so requests that come together can pass the limit by as many as there are connections.
pub(super) async fn check_room(tx: &mut Tx, owner: &Owner, most: usize) -> Result<()> {
    let last_place = "SELECT 1 FROM @runs WHERE owner = $1 AND status = 'pending' LIMIT 1 OFFSET $2";
    if tx.one(sql!(last_place, owner, most.saturating_sub(1))).await?.is_some() {
        return Err(StoreError::Full(format!(
            "`{owner}` has {most} runs waiting to begin (`limits.queued_runs`); wait for some, or cancel them"
        )));
    }
    Ok(())
}

pub(super) async fn cancel_all(tx: &mut Tx, scope: &Scope, thread: ThreadId) -> Result<usize> {
    let thread = threads::lock(tx, scope, thread).await?.thread;
    cancel(tx, thread.key, None, CancelAction::Interrupt).await
}

/// Cancels one or all of a locked thread's active runs, and says how many there were.
async fn cancel(tx: &mut Tx, thread: ThreadKey, only: Option<RunId>, action: CancelAction) -> Result<usize> {
    let flag = "UPDATE @runs SET cancel = CASE WHEN cancel = 'rollback' THEN cancel ELSE $2 END \
         WHERE thread = $1 AND ending IS NULL";
    let flagged =
        sql!(flag, thread, action).and("run_id = ?", only).push(" RETURNING run_id, thread_id, owner, status, spec");
    let rows = tx.all(flagged).await?;
    for row in &rows {
        // One that has begun is ended by its worker, which may have text to save or steps to undo.
        if row.get::<RunStatus>("status")? != RunStatus::Pending {
            tx.hint(Hint::Signals, Reach::Everywhere);
            continue;
        }
        let run: RunId = row.get("run_id")?;
        if action == CancelAction::Rollback {
            tx.run(sql!("DELETE FROM @runs WHERE run_id = $1", run)).await?;
        } else {
            let end = "UPDATE @runs SET status = $2, ending = $3, task = NULL, steering = NULL, updated_at = $4 WHERE run_id = $1";
            tx.run(sql!(end, run, RunStatus::Interrupted, codec::to_json(&Ending::Cancelled), Timestamp::now()))
                .await?;
            let mut writes = Writes::default();
            // A run that cannot be read can still be cancelled.
            if let Ok(info) = runs::info_from(row) {
                notices::add(&mut writes, &info);
                deliveries::add_for_run(&mut writes, thread, &info);
            }
            tx.apply(writes).await?;
        }
        let release = "UPDATE @threads SET active_runs = active_runs - 1, expires_at = $2 + lifetime, \
             queued_at = CASE WHEN active_runs > 1 THEN @now END WHERE key = $1";
        tx.run(sql!(release, thread, Timestamp::now())).await?;
        tx.hint(Hint::Thread(thread.0), Reach::Everywhere);
        tx.hint(Hint::Queue, Reach::Here);
        // It may have carried a resolution, which then needs another run.
        tx.hint(Hint::Deadlines, Reach::Here);
    }
    Ok(rows.len())
}
