//! Putting runs in the queue, and cancelling them.

use std::time::Duration;

use super::{
    Claim, Decisions, Demand, Lease, NewThread, Result, RunRecord, Scope, Store, StoreError, Subject, approvals, codec,
    crash,
    db::Tx,
    deliveries,
    hints::Hint,
    notices, runs,
    sql::{Terms, sql},
    threads::{self, Locked},
};
use crate::thread::*;

/// A temporary thread stays while its last run's events do, and at least until a waiter has read its result.
const TEMPORARY: Ttl = Ttl { after: Duration::from_secs(5), strategy: Pruning::Temporary };

/// What the node that accepts a run brings to it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Offer {
    /// Itself, if it has room to start the run at once.
    pub node: Option<NodeId>,
    pub fingerprint: Option<String>,
    /// What its client will want, should another node get the run.
    pub demand: Demand,
    /// How many runs an owner may have waiting, should this one have to wait.
    pub max_queued: Option<usize>,
}

pub(crate) struct Accepted {
    pub record: RunRecord,
    /// If the offering node now holds it.
    pub claim: Option<Claim>,
    /// The commit that opens the run, if that was written too.
    pub opening: Option<Commit>,
    /// The approvals that were decided with it.
    pub decided: Vec<Approval>,
}

impl Store {
    /// Queues a run, together with the decisions that it carries, and claims it if it can start now.
    pub async fn accept(
        &self,
        scope: &Scope,
        new: &NewRun,
        decisions: Option<&Decisions>,
        offer: &Offer,
    ) -> Result<Accepted> {
        let attempt = async {
            let mut tx = self.db.begin().await?;
            let locked = lock_or_create(&mut tx, scope, new).await?;
            let decided = match decisions {
                Some(decisions) => approvals::decide(&mut tx, &locked.thread, decisions, new.id).await?,
                None => Vec::new(),
            };
            let accepted = insert(&mut tx, scope, locked, new, offer).await?;
            crash::around(tx.commit()).await?;
            Ok(Accepted { decided, ..accepted })
        };
        let error = match attempt.await {
            Ok(accepted) => return Ok(accepted),
            Err(error) => error,
        };
        // The same request may have got in meanwhile, or this one may have, with only the answer lost.
        if let Some(earlier) = self.repeated(scope, new.idempotency.as_ref()).await? {
            return Ok(unclaimed(earlier));
        }
        match error {
            StoreError::Unavailable(_) => self.run(scope, new.thread_id, new.id).await.map(unclaimed).or(Err(error)),
            _ => Err(error),
        }
    }

    /// The run that an earlier request with the same idempotency key made.
    pub async fn repeated(&self, scope: &Scope, idempotency: Option<&Idempotency>) -> Result<Option<RunRecord>> {
        let Some(idempotency) = idempotency else { return Ok(None) };
        let query = sql!(runs::SELECT).push_with(" WHERE idempotency_key = ?", scoped_key(scope, idempotency));
        let Some(row) = self.db.one(query).await? else { return Ok(None) };
        if row.get::<String>("request_digest")? != idempotency.request {
            return Err(StoreError::Invalid("this `Idempotency-Key` was already used for a different request".into()));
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
    Accepted { record, claim: None, opening: None, decided: Vec::new() }
}

/// Keys are the caller's own, even on another's thread.
fn scoped_key(scope: &Scope, idempotency: &Idempotency) -> String {
    codec::to_json(&(&scope.identity, &idempotency.key))
}

/// Queues a run as part of a larger transaction, for whichever node has room.
pub(super) async fn enqueue(tx: &mut Tx, scope: &Scope, new: &NewRun) -> Result<()> {
    let locked = lock_or_create(tx, scope, new).await?;
    insert(tx, scope, locked, new, &Offer::default()).await.map(drop)
}

async fn lock_or_create(tx: &mut Tx, scope: &Scope, new: &NewRun) -> Result<Locked> {
    let ttl = match new.if_missing {
        IfMissing::Reject => return threads::lock(tx, scope, new.thread_id).await,
        IfMissing::Create => None,
        IfMissing::CreateTemporary => Some(TEMPORARY),
    };
    let thread = NewThread { id: new.thread_id, metadata: new.spec.metadata.clone(), ttl };
    match tx.one(threads::insertion(&scope.identity, &thread, Timestamp::now())).await? {
        Some(row) => Ok(Locked { thread: threads::thread_from(&row)?, watched: false }),
        None => threads::lock(tx, scope, new.thread_id).await,
    }
}

async fn insert(tx: &mut Tx, scope: &Scope, locked: Locked, new: &NewRun, offer: &Offer) -> Result<Accepted> {
    let Locked { mut thread, watched } = locked;
    let busy = thread.status == ThreadStatus::Busy;
    match new.spec.options.strategy {
        Strategy::Reject if busy => return Err(StoreError::Busy(thread.id)),
        Strategy::Interrupt if busy => drop(cancel(tx, thread.key, None, CancelAction::Interrupt).await?),
        Strategy::Rollback if busy => drop(cancel(tx, thread.key, None, CancelAction::Rollback).await?),
        _ => {}
    }
    let node = offer.node.filter(|_| !busy && new.delay.is_zero());
    if let Some(most) = offer.max_queued.filter(|_| node.is_none()) {
        check_room(tx, &thread.owner, most).await?;
    }
    let epoch = node.map(|_| thread.epoch.next());
    let now = Timestamp::now();

    let mut spec = new.spec.clone();
    if scope.identity != thread.owner {
        spec.options.started_by = Some(scope.identity.clone());
    }
    spec.metadata = inherited(&thread.metadata).chain(spec.metadata).collect();
    thread.metadata.insert("graph_id".into(), spec.agent.clone().into());
    thread.metadata.insert("assistant_id".into(), spec.assistant_id.to_string().into());
    tx.write(sql!(
        "UPDATE @threads SET active_runs = active_runs + 1, epoch = $2, metadata = $3, terms = $4, updated_at = $5, \
         state_updated_at = $5 WHERE key = $1",
        thread.key,
        epoch.unwrap_or(thread.epoch),
        codec::to_json(&thread.metadata),
        Terms::of(&thread.metadata),
        now,
    ));

    let info = RunInfo { id: new.id, thread_id: thread.id, owner: thread.owner.clone(), spec };
    let opening =
        epoch.filter(|_| thread.status == ThreadStatus::Idle).and_then(|epoch| opening(&info, &new.task, epoch));
    let task = Some(&new.task).filter(|_| opening.is_none());
    let demand =
        Demand::least(watched, info.spec.options.resumable).max(node.map_or(offer.demand, |_| Demand::Nothing));
    let status = if node.is_some() { RunStatus::Running } else { RunStatus::Pending };
    let started_at = node.map(|_| now);
    let row = tx.one(sql!(
        "INSERT INTO @runs (run_id, thread, thread_id, owner, status, node, epoch, first_epoch, attempt, demand, \
         not_before, created_at, updated_at, fingerprint, idempotency_key, request_digest, spec, task, started_at) \
         VALUES ($1, $2, $3, $4, $5, $6, $7, $7, $8, $9, @now + $10, $11, $11, $12, $13, $14, $15, $16, $17) \
         ON CONFLICT DO NOTHING RETURNING seq, (SELECT max(id) FROM @commits WHERE thread = $2) AS head",
        info.id,
        thread.key,
        thread.id,
        info.owner,
        status,
        node,
        epoch.unwrap_or_default(),
        i64::from(node.is_some()),
        demand,
        new.delay,
        now,
        offer.fingerprint,
        new.idempotency.as_ref().map(|idempotency| scoped_key(scope, idempotency)),
        new.idempotency.as_ref().map(|idempotency| &idempotency.request),
        codec::to_json(&info.spec),
        task.map(codec::pack),
        started_at,
    ));
    let row = row.await?.ok_or_else(|| StoreError::Exists(format!("run `{}`", new.id)))?;
    let head = row.optional("head")?;
    let opening = opening.map(|commit| Commit { parent: head, ..commit });
    if let Some(commit) = &opening {
        tx.write(super::journal::insertion(thread.key, commit));
    }
    if node.is_none() {
        tx.hint_everywhere(Hint::Queue);
    }
    if watched {
        tx.hint_everywhere(Hint::Thread(thread.key.0));
    }

    let run = Run {
        id: info.id,
        thread_id: thread.id,
        owner: thread.owner,
        status,
        spec: info.spec.clone(),
        ending: None,
        fingerprint: offer.fingerprint.clone(),
        created_at: now,
        updated_at: now,
    };
    let epochs = epoch.zip(epoch);
    let record = RunRecord { run, thread: thread.key, seq: row.get("seq")?, epochs, head: None, demand, started_at };
    let claim = epoch.map(|epoch| Claim {
        lease: Lease { run: info.id, thread: thread.key, epoch },
        run: info,
        task: task.cloned(),
        head,
        first_epoch: epoch,
        attempt: 1,
        stalls: 0,
        signal: super::Signal { cancel: None, demand, steered: 0 },
    });
    Ok(Accepted { record, claim, opening, decided: Vec::new() })
}

/// Takes no lock, so requests that come together can pass the limit by as many as there are connections.
async fn check_room(tx: &mut Tx, owner: &Owner, most: usize) -> Result<()> {
    let last_place = "SELECT 1 FROM @runs WHERE owner = $1 AND status = 'pending' LIMIT 1 OFFSET $2";
    if tx.one(sql!(last_place, owner, most.saturating_sub(1))).await?.is_some() {
        return Err(StoreError::Full(format!(
            "`{owner}` has {most} runs waiting to begin (`limits.queued_runs`); wait for some, or cancel them"
        )));
    }
    Ok(())
}

/// The part of a thread's metadata that its runs have too.
fn inherited(metadata: &Object) -> impl Iterator<Item = (String, serde_json::Value)> {
    metadata.clone().into_iter().filter(|(key, _)| key != "graph_id" && key != "assistant_id")
}

/// The usual turn, one message to an idle thread, needs no look at the thread's state. So it is
/// journaled as it is accepted, which saves a commit.
fn opening(run: &RunInfo, task: &Task, epoch: Epoch) -> Option<Commit> {
    let Task { from: None, kind: TaskKind::Input(input) } = task else { return None };
    (input.messages.len() <= 1 && input.files.is_empty()).then(|| {
        let entries = [Entry::Run(run.header().into())].into_iter().chain(Entry::opening(input.clone()));
        Commit { parent: None, first: epoch.first_entry(), records: entries.map(Record::root).collect() }
    })
}

pub(super) async fn cancel_all(tx: &mut Tx, scope: &Scope, thread: ThreadId) -> Result<usize> {
    let thread = threads::lock(tx, scope, thread).await?.thread;
    cancel(tx, thread.key, None, CancelAction::Interrupt).await
}

/// Cancels one or all of a locked thread's active runs, and says how many there were.
async fn cancel(tx: &mut Tx, thread: ThreadKey, only: Option<RunId>, action: CancelAction) -> Result<usize> {
    let flag = "UPDATE @runs SET cancel = CASE WHEN cancel = 'rollback' THEN cancel ELSE $2 END \
         WHERE thread = $1 AND ending IS NULL";
    let flagged = sql!(flag, thread, action).and("run_id = ?", only).push(" RETURNING run_id, thread_id, status, spec");
    let rows = tx.all(flagged).await?;
    for row in &rows {
        // One that has begun is ended by its worker, which may have text to save or steps to undo.
        if row.get::<RunStatus>("status")? != RunStatus::Pending {
            tx.hint_everywhere(Hint::Signals);
            continue;
        }
        let run: RunId = row.get("run_id")?;
        if action == CancelAction::Rollback {
            tx.run(sql!("DELETE FROM @runs WHERE run_id = $1", run)).await?;
        } else {
            let end = "UPDATE @runs SET status = $2, ending = $3, task = NULL, steering = NULL, updated_at = $4 WHERE run_id = $1";
            tx.run(sql!(end, run, RunStatus::Interrupted, codec::to_json(&Ending::Cancelled), Timestamp::now()))
                .await?;
            let spec: RunSpec = row.json("spec")?;
            notices::add(tx, run, &spec).await?;
            if let Some(url) = spec.options.webhook {
                deliveries::add(tx, thread, &url, &Subject::Run(row.get("thread_id")?, run)).await?;
            }
        }
        let release = "UPDATE @threads SET active_runs = active_runs - 1, expires_at = $2 + lifetime WHERE key = $1";
        tx.run(sql!(release, thread, Timestamp::now())).await?;
        tx.hint_everywhere(Hint::Thread(thread.0));
        tx.hint_here(Hint::Queue);
    }
    Ok(rows.len())
}
