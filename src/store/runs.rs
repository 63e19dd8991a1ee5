//! Reading runs, and asking to hear of them.

use super::{
    Result, Store, StoreError,
    hints::{Hint, Reach},
    listing::{Listing, Table},
    sql::{Column, Param, Row, Sql, Value, sql},
    threads,
};
use crate::{
    base::{Epoch, EventId, Head, Owner, RunId, Stamp, ThreadId, ThreadKey, Timestamp},
    domain::{Page, Run, RunInfo, RunStatus, Scope, Thread},
    fairness::Held,
};

pub(super) const SELECT: &str = "SELECT run_id, seq, thread, thread_id, owner, status, spec, ending, fingerprint, epoch, \
     first_epoch, stamp, head, demand, request_digest, started_at, created_at, updated_at FROM @runs";

static RUNS: Table<Run> = Table {
    from: "@runs",
    columns: "run_id, thread_id, owner, status, fingerprint, created_at, updated_at",
    json: &["spec", "ending"],
    packed: &[],
    identify: |query, row| Ok(query.push_with(" AND run_id = ?", row.get::<RunId>("run_id")?)),
    decode: run_from,
};

/// A run, with what a reader needs to follow it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RunRecord {
    pub run: Run,
    pub thread: ThreadKey,
    /// Its place in the queue.
    pub seq: i64,
    /// Its first epoch and its latest, once it has been claimed.
    pub epochs: Option<(Epoch, Epoch)>,
    /// That of its latest epoch.
    pub stamp: Stamp,
    /// The thread's head when it ended. If it wrote nothing itself, the stamp is not that of the commit.
    pub head: Option<Head>,
    pub interest: ReaderInterest,
    pub started_at: Option<Timestamp>,
}

/// What readers want of a run that they cannot get from its worker's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(crate) enum ReaderInterest {
    #[default]
    Nothing,
    /// To be woken when it ends.
    End,
    /// Its events, stored.
    Events,
    /// To be woken each time that some are stored.
    Live,
}

impl ReaderInterest {
    pub(super) fn least(thread_is_watched: bool, resumable: bool) -> Self {
        match (thread_is_watched, resumable) {
            (true, _) => Self::Live,
            (false, true) => Self::Events,
            (false, false) => Self::Nothing,
        }
    }
}

impl Param for ReaderInterest {
    const NULL: Value = i64::NULL;

    fn value(&self) -> Value {
        (*self as i64).value()
    }
}

impl Column for ReaderInterest {
    fn read(row: &Row, name: &str) -> Result<Option<Self>> {
        Ok(row.optional::<i64>(name)?.map(|level| match level {
            0 => Self::Nothing,
            1 => Self::End,
            2 => Self::Events,
            _ => Self::Live,
        }))
    }
}

impl Store {
    pub async fn run(&self, scope: &Scope, thread: ThreadId, id: RunId) -> Result<RunRecord> {
        let query = sql!(SELECT).push_with(" WHERE run_id = ?", id).push_with(" AND thread_id = ?", thread);
        self.first(query.and_thread_shown_to(scope, "runs.thread"))
            .await?
            .ok_or_else(|| StoreError::not_found("run", id))
    }

    /// Newest first.
    pub async fn runs(&self, thread: &Thread, status: Option<RunStatus>, page: Page) -> Result<Vec<Run>> {
        self.list_runs(thread.key, status, page).await?.all().await
    }

    pub async fn list_runs(&self, thread: ThreadKey, status: Option<RunStatus>, page: Page) -> Result<Listing<Run>> {
        let query = RUNS.select(page).push_with(" WHERE thread = ?", thread).and("status = ?", status);
        let query = query.push(" ORDER BY seq DESC").page(page);
        Listing::read(&self.db, &RUNS, || self.db.all(query.clone())).await
    }

    /// A run by itself, counted against the owner of the request at hand.
    pub async fn held_run(&self, scope: &Scope, thread: ThreadId, id: RunId) -> Result<Held<Run>> {
        let query = RUNS.select(Page::ONE).push_with(" WHERE run_id = ?", id).push_with(" AND thread_id = ?", thread);
        let run = RUNS.one(&self.db, query.and_thread_shown_to(scope, "runs.thread")).await?;
        run.ok_or_else(|| StoreError::not_found("run", id))
    }

    /// The runs that have not ended, each with its owner and thread, oldest first.
    pub async fn active_run_ids(
        &self,
        scope: &Scope,
        status: Option<RunStatus>,
    ) -> Result<Vec<(Owner, ThreadId, RunId)>> {
        let query = sql!("SELECT owner, thread_id, run_id FROM @runs WHERE ending IS NULL").and_in_reach_of(scope);
        let rows = self.db.all(query.and("status = ?", status).push(" ORDER BY seq")).await?;
        rows.iter().map(|row| Ok((row.get("owner")?, row.get("thread_id")?, row.get("run_id")?))).collect()
    }

    /// The runs that have not ended, on all threads, oldest first.
    pub async fn active_runs(&self, scope: &Scope, status: Option<RunStatus>, page: Page) -> Result<Vec<Run>> {
        let query = sql!(SELECT).push(" WHERE ending IS NULL").and_in_reach_of(scope).and("status = ?", status);
        self.db.all(query.push(" ORDER BY seq").page(page)).await?.iter().map(|row| Ok(record_from(row)?.run)).collect()
    }

    /// The oldest run that has not ended.
    pub async fn current_run(&self, thread: ThreadKey) -> Result<Option<RunRecord>> {
        self.first(sql!(SELECT).push_with(" WHERE thread = ? AND ending IS NULL ORDER BY seq LIMIT 1", thread)).await
    }

    /// The newest run, but for any that were cancelled before they began.
    pub async fn latest_run(&self, thread: ThreadKey) -> Result<Option<RunRecord>> {
        let begun = " WHERE thread = ? AND (epoch > 0 OR ending IS NULL) ORDER BY seq DESC LIMIT 1";
        self.first(sql!(SELECT).push_with(begun, thread)).await
    }

    /// The run that follows another, or the first, but for any that were cancelled before they began.
    pub async fn run_after(&self, thread: ThreadKey, last: Option<&RunRecord>) -> Result<Option<RunRecord>> {
        let begun = sql!(SELECT).push_with(" WHERE thread = ? AND (epoch > 0 OR ending IS NULL)", thread);
        let query = match last {
            Some(last) if self.has_run(last.run.id).await? => begun.push_with(" AND seq > ?", last.seq),
            // If a failover lost it, later runs may have been given lower places in the queue.
            Some(last) => {
                begun.push_with(" AND (seq > ?", last.seq).push_with(" OR created_at > ?)", last.run.created_at)
            }
            None => begun,
        };
        self.first(query.push(" ORDER BY seq LIMIT 1")).await
    }

    async fn has_run(&self, id: RunId) -> Result<bool> {
        Ok(self.db.one(sql!("SELECT 1 FROM @runs WHERE run_id = $1", id)).await?.is_some())
    }

    /// The run that an event belongs to, or else the last one before it.
    pub async fn run_at(&self, thread: ThreadKey, event: EventId) -> Result<Option<RunRecord>> {
        let query = sql!(SELECT).push_with(" WHERE thread = ? AND epoch > 0", thread);
        self.first(query.push_with(" AND first_epoch <= ? ORDER BY seq DESC LIMIT 1", event.epoch())).await
    }

    async fn first(&self, query: Sql) -> Result<Option<RunRecord>> {
        self.db.one(query).await?.as_ref().map(record_from).transpose()
    }

    /// Deletes a run that has ended. Its checkpoints stay.
    pub async fn delete_run(&self, scope: &Scope, thread: ThreadId, id: RunId) -> Result<()> {
        if self.run(&Scope { reviews: false, ..scope.clone() }, thread, id).await?.run.ending.is_none() {
            return Err(StoreError::Busy(thread));
        }
        let mut tx = self.db.begin().await?;
        threads::lock(&mut tx, scope, thread).await?;
        tx.run(sql!("DELETE FROM @runs WHERE run_id = $1", id)).await?;
        tx.commit().await
    }

    /// Tells whichever node has the run, now or later, what a reader wants.
    pub async fn raise_interest(&self, run: RunId, interest: ReaderInterest) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let raise = "UPDATE @runs SET demand = $2 WHERE run_id = $1 AND demand < $2 AND @unended RETURNING epoch";
        if tx.one(sql!(raise, run, interest)).await?.is_some() && interest >= ReaderInterest::Events {
            tx.hint(Hint::Signals, Reach::Everywhere);
        }
        tx.commit().await
    }
}

pub(super) fn info_from(row: &Row) -> Result<RunInfo> {
    let (id, thread_id) = (row.get("run_id")?, row.get("thread_id")?);
    Ok(RunInfo { id, thread_id, owner: row.get("owner")?, spec: row.json("spec")? })
}

pub(super) fn record_from(row: &Row) -> Result<RunRecord> {
    let epochs = (row.get("first_epoch")?, row.get("epoch")?);
    let stamp = row.get("stamp")?;
    Ok(RunRecord {
        run: run_from(row)?,
        thread: row.get("thread")?,
        seq: row.get("seq")?,
        epochs: Some(epochs).filter(|(_, latest)| *latest != Epoch::default()),
        stamp,
        head: row.optional("head")?.map(|id| Head { id, stamp }),
        interest: row.get("demand")?,
        started_at: row.optional("started_at")?,
    })
}

pub(super) fn run_from(row: &Row) -> Result<Run> {
    Ok(Run {
        id: row.get("run_id")?,
        thread_id: row.get("thread_id")?,
        owner: row.get("owner")?,
        status: row.get("status")?,
        spec: row.json("spec")?,
        ending: row.optional_json("ending")?,
        fingerprint: row.optional("fingerprint")?,
        created_at: row.get("created_at")?,
        updated_at: row.get("updated_at")?,
    })
}
