//! Writing the journal.
//!
//! A row is one commit: its entries as JSON, compressed with zstd when that pays. The head is the thread's highest
//! entry id, so a step updates no other row. A write share-locks its run's row, so a takeover waits for one in flight.
//!
//! A call's writes to items commit with its result, if each item is as it was read. Otherwise the call is made again.

use std::ops::RangeInclusive;

use super::{
    Commits, Lease, OpenWait, Result, Store, StoreError, codec, crash, first_words, items, pins, queue, settling,
    sql::{Row, Sql, sql},
    steering, threads,
    writes::Writes,
};
use crate::{
    agent::Effect,
    base::{ChunkId, EntryId, Head, Stamp, ThreadId, ThreadKey, Timestamp},
    domain::{CancelAction, NewThread, RunInfo, Scope, Thread, ThreadStatus},
    fairness::offload_if_large,
    thread::{Commit, Failure, Next, ThreadState},
};

/// What became of a fenced write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Appended {
    /// With what others had asked of the run by then.
    Yes { cancel: Option<CancelAction>, steered: usize },
    /// An item was not as its write expected, and nothing was written.
    Conflict,
}

/// How a thread stands after a write, for its row and those of its waits.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StatusUpdate {
    pub value: ThreadStatus,
    pub failure: Option<Failure>,
    /// Its open waits, or `None` if it had none before and has none now.
    pub waits: Option<Vec<OpenWait>>,
    /// `None` if its journal was not read.
    pub first_words: Option<String>,
}

/// What pruning does to a journal.
#[derive(Debug)]
pub(crate) struct Pruned {
    /// The ids of the commits that go.
    pub dropped: Vec<RangeInclusive<EntryId>>,
    /// What stays of those.
    pub rewritten: Vec<Commit>,
}

impl StatusUpdate {
    pub fn of(state: &ThreadState, had_waits: bool) -> Self {
        let main = state.main();
        let waits: Vec<_> =
            state.waits().map(|(asker, wait)| OpenWait { wait: wait.clone(), kept: state.is_kept(asker) }).collect();
        let status = match (&main.failure, main.next()) {
            (Some(_), _) => ThreadStatus::Error,
            (None, Next::End) => ThreadStatus::Idle,
            (None, _) => ThreadStatus::Interrupted,
        };
        Self {
            value: status,
            failure: main.failure.clone(),
            waits: (had_waits || !waits.is_empty()).then_some(waits),
            first_words: Some(first_words::of(state)),
        }
    }

    /// For a run that is ended without a look at its thread's journal.
    pub fn failed(failure: Failure) -> Self {
        Self { value: ThreadStatus::Error, failure: Some(failure), waits: None, first_words: None }
    }

    /// Whether waits hold the thread up, and none of them needs a person or a client.
    pub(super) fn goes_on_by_itself(&self) -> bool {
        let mut blocking = self.waits.iter().flatten().filter(|open| !open.kept).peekable();
        blocking.peek().is_some() && blocking.all(|open| open.wait.kind().is_unattended())
    }
}

impl Store {
    /// Writes a run's commit, unless the run has been taken over. Writing it again adds nothing.
    pub async fn append(&self, lease: &Lease, commit: &Commit) -> Result<Appended> {
        let insertion = encode_fenced(lease, commit).await;
        appended(crash::around(self.db.one(insertion)).await?)
    }

    /// The same, in one transaction with some effects.
    pub async fn append_with(
        &self,
        lease: &Lease,
        run: &RunInfo,
        commit: &Commit,
        effects: &[Effect],
    ) -> Result<Appended> {
        let insertion = encode_fenced(lease, commit).await;
        let mut tx = self.db.begin().await?;
        if self.db.is_postgres() {
            // An earlier try whose connection was lost may still be committing. This waits for its end.
            let name = format!("{} {}", lease.run, commit.last().0);
            tx.run(sql!("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", name)).await?;
        }
        let written = sql!("SELECT 1 FROM @commits WHERE thread = $1 AND id = $2", lease.thread, commit.last());
        // If it is there, this is a retry of a transaction that did commit.
        let effects = if tx.one(written).await?.is_some() { &[] } else { effects };
        let scope = Scope::of(run.owner.clone());
        for effect in effects {
            let applied = match effect {
                Effect::Item(write) => items::write(&mut tx, write, None).await?,
                Effect::StartRun(run) => or_gone(queue::enqueue(&mut tx, &scope, run).await)?,
                Effect::CancelRuns(thread) => or_gone(queue::cancel_all(&mut tx, &scope, *thread).await)?,
                // Not a conflict, since the call would then be made again.
                Effect::KeepPins(ids) => {
                    pins::keep(&mut tx, lease.thread, ids).await?.then_some(true).ok_or(StoreError::LeaseLost)?
                }
                Effect::Wait { wait, kept } => {
                    let mut writes = Writes::default();
                    self.add_wait(&mut writes, lease.thread, run, &OpenWait { wait: (**wait).clone(), kept: *kept });
                    tx.apply(writes).await.map(|()| true)?
                }
            };
            if !applied {
                return Ok(Appended::Conflict);
            }
        }
        let outcome = appended(tx.one(insertion).await?)?;
        crash::around(tx.commit()).await?;
        Ok(outcome)
    }

    /// Writes the commit that holds a run's input, with what that does to the rows of its waits and to its pins.
    pub async fn append_opening(
        &self,
        lease: &Lease,
        run: &RunInfo,
        commit: &Commit,
        pinned: &[ChunkId],
        status: &StatusUpdate,
    ) -> Result<Appended> {
        let insertion = encode_fenced(lease, commit).await;
        let mut tx = self.db.begin().await?;
        threads::lock(&mut tx, &Scope::of(run.owner.clone()), run.thread_id).await.map_err(lost_if_gone)?;
        let outcome = appended(tx.one(insertion).await?)?;
        let has_its_chunks = pins::keep(&mut tx, lease.thread, pinned).await?;
        if !has_its_chunks {
            return Err(StoreError::LeaseLost);
        }
        let mut writes = Writes::default();
        self.settle(&mut writes, lease.thread, Some(run), status.waits.as_deref().unwrap_or_default());
        tx.apply(writes).await?;
        crash::around(tx.commit()).await?;
        Ok(outcome)
    }

    /// Writes to a thread that has no run, under the epoch after the one that it was read at.
    /// False if someone else has written since, or a pin of its workspace is gone.
    pub async fn amend(
        &self,
        thread: &Thread,
        commit: &Commit,
        pinned: &[ChunkId],
        status: &StatusUpdate,
    ) -> Result<bool> {
        // Encoded first, so that the thread is not locked meanwhile.
        let insertion = offload_if_large(commit.weight(), || insertion(thread.key, Stamp::generate(), commit)).await;
        let mut tx = self.db.begin().await?;
        let current = threads::lock(&mut tx, &Scope::of(thread.owner.clone()), thread.id).await?.thread;
        if current.status == ThreadStatus::Busy {
            return Err(StoreError::Busy(thread.id));
        }
        if !is_unchanged(&current, thread) {
            return Ok(false);
        }
        let has_its_chunks = pins::keep(&mut tx, thread.key, pinned).await?;
        if !has_its_chunks {
            return Ok(false);
        }
        tx.run(insertion).await?;
        tx.run(sql!("UPDATE @threads SET epoch = $2 WHERE key = $1", thread.key, thread.epoch.next())).await?;
        let renews_a_wait = status.waits.iter().flatten().any(|open| open.wait.renews.is_some());
        let asker = if renews_a_wait { settling::latest_asker(&mut tx, thread.key).await? } else { None };
        tx.apply(self.status_writes(thread.key, asker.as_ref(), status, 0)).await?;
        tx.commit().await.map(|()| true)
    }

    /// Makes a new thread with the same metadata, these of its commits, a renewal of its open calls and new
    /// rows for its open waits.
    pub async fn copy_thread(
        &self,
        scope: &Scope,
        source: &Thread,
        commits: &Commits,
        renewal: Option<&Commit>,
        status: &StatusUpdate,
    ) -> Result<ThreadId> {
        let new =
            NewThread { id: ThreadId::generate(), name: None, metadata: source.metadata.clone(), ttl: source.ttl };
        let mut tx = self.db.begin().await?;
        let row = tx.one(threads::insertion(&scope.owner, &new, Timestamp::now())).await?;
        let key: ThreadKey = row.ok_or_else(|| StoreError::Exists(format!("thread `{}`", new.id)))?.get("key")?;
        // Before the commits, whose check then also shows that no pruning has let go of any pin.
        pins::copy(&mut tx, source.key, key, &scope.owner).await?;
        let stamp = Stamp::generate();
        let head = commits.head().unwrap_or(Head { id: EntryId::default(), stamp });
        let copy = "INSERT INTO @commits (thread, id, stamp, parent, entries) SELECT $1, id, $2, parent, entries \
             FROM @commits WHERE thread = $3 AND id <= $4 \
             AND EXISTS (SELECT 1 FROM @commits WHERE thread = $3 AND id = $4 AND stamp = $5) RETURNING id";
        if tx.all(sql!(copy, key, stamp, source.key, head.id, head.stamp)).await?.len() != commits.ids().len() {
            return Err(StoreError::Unavailable(
                "the thread was pruned, rolled back or deleted as it was copied".into(),
            ));
        }
        if let Some(renewal) = renewal {
            tx.run(insertion(key, stamp, renewal)).await?;
        }
        let epoch = renewal.map_or(head.id, Commit::last).epoch();
        tx.run(sql!("UPDATE @threads SET epoch = $2 WHERE key = $1", key, epoch)).await?;
        let asker = settling::latest_asker(&mut tx, source.key).await?;
        let asker = asker.map(|asker| RunInfo { thread_id: new.id, owner: scope.owner.clone(), ..asker });
        tx.apply(self.status_writes(key, asker.as_ref(), status, 0)).await?;
        // The copy is the caller's. With the source's claims, a paused thread could be copied to use them for ever.
        for open in status.waits.iter().flatten() {
            settling::set_claims(&mut tx, &open.wait.id, &scope.who.claims).await?;
        }
        tx.commit().await.map(|()| new.id)
    }

    /// Replaces a thread's journal with what pruning has kept. False if the thread has changed since it was read.
    pub async fn replace_commits(&self, thread: &Thread, pruned: &Pruned) -> Result<bool> {
        // The head keeps its id, so the new stamp is what tells every node's cache.
        let stamp = Stamp::generate();
        let insertions = Vec::from_iter(pruned.rewritten.iter().map(|commit| insertion(thread.key, stamp, commit)));
        let mut tx = self.db.begin().await?;
        let current = threads::lock(&mut tx, &Scope::of(thread.owner.clone()), thread.id).await?.thread;
        if !is_unchanged(&current, thread) || current.status == ThreadStatus::Busy {
            return Ok(false);
        }
        for ids in &pruned.dropped {
            let delete = "DELETE FROM @commits WHERE thread = $1 AND id BETWEEN $2 AND $3";
            tx.run(sql!(delete, thread.key, ids.start(), ids.end())).await?;
        }
        tx.run(sql!("UPDATE @commits SET stamp = $2 WHERE thread = $1", thread.key, stamp)).await?;
        tx.run(pins::asking_for_review(thread.key)).await?;
        // Stored events point into what is being dropped.
        tx.run(sql!("DELETE FROM @events WHERE run_id IN (SELECT run_id FROM @runs WHERE thread = $1)", thread.key))
            .await?;
        for insertion in insertions {
            tx.run(insertion).await?;
        }
        // An update that was planned on a checkpoint that is now gone must be planned again.
        tx.run(sql!("UPDATE @threads SET epoch = $2 WHERE key = $1", thread.key, thread.epoch.next())).await?;
        tx.commit().await.map(|()| true)
    }

    /// Records how a thread stands, with some runs fewer, in its row and in those of its waits.
    pub(super) fn status_writes(
        &self,
        thread: ThreadKey,
        asker: Option<&RunInfo>,
        status: &StatusUpdate,
        runs_ended: usize,
    ) -> Writes {
        let mut writes = Writes::default();
        writes.push(sql!(
            "UPDATE @threads SET resting = $2, failure = $3, active_runs = active_runs - $4, updated_at = $5, \
             revision = @new_revision, state_updated_at = $5, expires_at = $5 + lifetime, \
             first_words = coalesce($6, first_words), \
             queued_at = CASE WHEN active_runs > $4 THEN @now END WHERE key = $1 AND @allowed",
            thread,
            status.value,
            status.failure.as_ref().map(codec::to_json),
            runs_ended,
            Timestamp::now(),
            status.first_words,
        ));
        if let Some(open) = &status.waits {
            self.settle(&mut writes, thread, asker, open);
        }
        writes
    }
}

/// Whether nothing has been written to a thread's journal between two readings of its row.
pub(super) fn is_unchanged(now: &Thread, before: &Thread) -> bool {
    (now.key, now.epoch, now.head) == (before.key, before.epoch, before.head)
}

pub(super) fn insertion(thread: ThreadKey, stamp: Stamp, commit: &Commit) -> Sql {
    let insert = "INSERT INTO @commits (thread, id, stamp, parent, entries) SELECT $1, $2, $3, $4, $5 WHERE @allowed";
    sql!(insert, thread, commit.last(), stamp, commit.parent, codec::pack(&commit.records))
}

/// A stalled worker can wake after another node has taken its run. Checking the epoch in the insert
/// itself turns that late write into an error, and holds no lock between round trips. The share
/// lock makes a takeover wait for a write in flight, so the successor reads all that was written.
pub(super) fn fenced_insertion(lease: &Lease, commit: &Commit) -> Sql {
    let insert =
        "INSERT INTO @commits (thread, id, stamp, parent, entries) SELECT thread, $1, stamp, $2, $3 FROM @runs";
    (sql!(insert, commit.last(), commit.parent, codec::pack(&commit.records)))
        .where_held(lease)
        .and_not_lost(lease, commit.parent)
        .push(" AND @unended @share ON CONFLICT (thread, id) DO UPDATE SET parent = excluded.parent")
        .push_with(
            " RETURNING (SELECT cancel FROM @runs WHERE run_id = ?) AS cancel, \
             (SELECT steered FROM @runs WHERE run_id = ?) AS steered",
            lease.run,
        )
}

/// Encodes a large commit in its owner's turn, so it must come before any lock is taken.
async fn encode_fenced(lease: &Lease, commit: &Commit) -> Sql {
    offload_if_large(commit.weight(), || fenced_insertion(lease, commit)).await
}

fn appended(row: Option<Row>) -> Result<Appended> {
    let row = row.ok_or(StoreError::LeaseLost)?;
    Ok(Appended::Yes { cancel: row.optional("cancel")?, steered: steering::count(&row)? })
}

/// An effect on a thread that has been deleted has nothing to act on, which is no conflict.
fn or_gone<T>(outcome: Result<T>) -> Result<bool> {
    match outcome {
        Ok(_) | Err(StoreError::NotFound(_)) => Ok(true),
        Err(error) => Err(error),
    }
}

fn lost_if_gone(error: StoreError) -> StoreError {
    if matches!(error, StoreError::NotFound(_)) { StoreError::LeaseLost } else { error }
}
