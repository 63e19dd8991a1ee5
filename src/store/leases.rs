//! Which node holds which run: claiming, takeover and handing back.

use std::time::Duration;

use super::{
    Demand, EventBatch, LEASE, Result, Store, codec, commits,
    db::Tx,
    events,
    hints::{Hint, Reach},
    runs,
    sql::{Row, Sql, sql},
    steering,
    threads::{self, Seen},
    writes::Writes,
};
use crate::thread::*;

/// The right to write for a run. It ends when the run is claimed again, which raises the epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lease {
    pub run: RunId,
    pub thread: ThreadKey,
    pub epoch: Epoch,
    pub stamp: Stamp,
}

impl Sql {
    /// Appends the condition that finds a run's row while this lease is the latest on it.
    pub(super) fn where_held(self, lease: &Lease) -> Self {
        (self.push_with(" WHERE run_id = ?", lease.run))
            .push_with(" AND epoch = ?", lease.epoch)
            .push_with(" AND stamp = ?", lease.stamp)
    }

    /// Appends a condition that the journal has an entry that was committed under this lease. A promoted
    /// replica may have the claim and lack that commit. What came before the claim it cannot lack.
    pub(super) fn and_not_lost(self, lease: &Lease, entry: Option<EntryId>) -> Self {
        match entry.filter(|entry| entry.epoch() == lease.epoch) {
            Some(entry) => self
                .push_with(" AND EXISTS (SELECT 1 FROM @commits WHERE thread = ?", lease.thread)
                .push_with(" AND id = ?)", entry),
            None => self,
        }
    }
}

/// A run that this node has just taken.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub lease: Lease,
    pub run: RunInfo,
    /// `None` if it is already in the journal.
    pub task: Option<Task>,
    /// The approvals that were decided as it was claimed, whose verdicts need not be read.
    pub decided: Vec<Approval>,
    pub head: Option<Head>,
    /// Everything from this epoch on is this run's.
    pub first_epoch: Epoch,
    pub attempt: u32,
    /// How many attempts in a row have died without committing anything.
    pub stalls: u32,
    pub signal: Signal,
}

/// What others have asked of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Signal {
    pub cancel: Option<CancelAction>,
    pub demand: Demand,
    /// How many inputs it has been steered with.
    pub steered: usize,
}

impl Store {
    /// Claims the oldest runs that are first on their threads and have no node. Also says how long
    /// it is until a delayed one is due.
    pub async fn claim(&self, node: NodeId, limit: usize) -> Result<(Vec<Claim>, Option<Duration>)> {
        let waiting = self.db.all(sql!(
            "SELECT run_id, thread, not_before - @now AS wait FROM @runs AS run WHERE ending IS NULL AND node IS NULL \
             AND NOT EXISTS (SELECT 1 FROM @runs WHERE thread = run.thread AND ending IS NULL AND seq < run.seq) \
             ORDER BY not_before LIMIT $1",
            limit,
        ));
        let (mut due, mut next) = (Vec::new(), None);
        for row in waiting.await? {
            match row.get::<i64>("wait")? {
                ..=0 => due.push((row.get("thread")?, row.get("run_id")?)),
                _ => next = next.or(row.optional("wait")?),
            }
        }
        let mut claims = Vec::new();
        if !due.is_empty() {
            let mut tx = self.db.begin().await?;
            for (thread, run) in due {
                let claim = match threads::try_lock(&mut tx, thread).await? {
                    Some(locked) => take(&mut tx, node, &locked, run).await?,
                    None => None,
                };
                match claim {
                    Some(claim) => claims.push(claim),
                    // Whoever got there first may not be claiming it, or may have no room for the runs behind it.
                    None => next = Some(Duration::from_millis(20)),
                }
            }
            tx.commit().await?;
        }
        Ok((claims, next))
    }

    /// The runs that the database takes this node to hold.
    pub async fn held_by(&self, node: NodeId) -> Result<Vec<(Lease, Signal)>> {
        let held = "SELECT run_id, thread, epoch, stamp, cancel, demand, steered FROM @runs WHERE ending IS NULL AND node = $1";
        let rows = self.heartbeat_db.all(sql!(held, node)).await?;
        rows.iter().map(|row| Ok((lease_from(row)?, signal_from(row)?))).collect()
    }

    /// Puts the runs of nodes whose leases have lapsed back in the queue, and says how many.
    pub async fn release_dead_nodes(&self) -> Result<usize> {
        let released = self.heartbeat_db.all(sql!(
            "UPDATE @runs SET node = NULL WHERE run_id IN (SELECT run_id FROM @runs WHERE ending IS NULL \
             AND node IS NOT NULL AND node NOT IN (SELECT node FROM @nodes WHERE seen_at > @now - $1) @try_lock) \
             RETURNING run_id",
            LEASE,
        ));
        Ok(released.await?.len())
    }

    /// Puts back a run that this node holds but has no worker for.
    pub async fn release(&self, lease: &Lease) -> Result<()> {
        self.db.all(sql!("UPDATE @runs SET node = NULL").where_held(lease)).await.map(drop)
    }

    /// Puts a run back in good order, with its last events, for another node to go on with.
    pub async fn hand_back(&self, lease: &Lease, attempt: u32, events: Option<&EventBatch>) -> Result<()> {
        let mut tx = self.db.begin().await?;
        // The next claim counts an attempt without a commit as a stall, which this one is not.
        let release = "UPDATE @runs SET node = NULL, stalls = -1, attempt = $1, demand = $2";
        tx.run(sql!(release, i64::from(attempt), Demand::Live).where_held(lease)).await?;
        let mut writes = Writes::default();
        events::add(&mut writes, events);
        writes.hint(Hint::Queue, Reach::Everywhere);
        tx.apply(writes).await?;
        tx.commit().await
    }

    pub async fn forget_node(&self, node: NodeId) -> Result<()> {
        self.db.all(sql!("DELETE FROM @nodes WHERE node = $1", node)).await.map(drop)
    }
}

/// `None` if the run was taken or cancelled before its thread was locked.
async fn take(tx: &mut Tx, node: NodeId, locked: &Seen, run: RunId) -> Result<Option<Claim>> {
    let (thread, epoch) = (locked.thread.key, locked.thread.epoch.next());
    let taken = tx.one(sql!(
        "UPDATE @runs SET node = $2, epoch = $3, first_epoch = CASE WHEN first_epoch = 0 THEN $3 ELSE first_epoch END, \
         stamp = $6, status = 'running', attempt = attempt + 1, updated_at = $4, started_at = coalesce(started_at, $4), \
         demand = CASE WHEN demand < $5 THEN $5 ELSE demand END \
         WHERE run_id = $1 AND node IS NULL AND @unended RETURNING *",
        run,
        node,
        epoch,
        Timestamp::now(),
        Demand::least(locked.watched, false),
        Stamp::generate(),
    ));
    let Some(row) = taken.await? else { return Ok(None) };
    // Only now is the fence up, so only a later statement sees the last holder's last write.
    let advance = concat!("UPDATE @threads SET epoch = $2 WHERE key = $1 RETURNING ", commits::head_columns!());
    let head = tx.one(sql!(advance, thread, epoch)).await?.as_ref().map_or(Ok(None), commits::head_from)?;
    let attempt = row.get::<i64>("attempt")?;
    let mut stalls = 0;
    if attempt > 1 {
        let progressed = head.is_some_and(|head| head.id.epoch() == locked.thread.epoch);
        stalls = if progressed { 0 } else { row.get::<i64>("stalls")? + 1 };
        tx.run(sql!("UPDATE @runs SET stalls = $2 WHERE run_id = $1", run, stalls)).await?;
    }
    tx.hint(Hint::Thread(thread.0), Reach::Here);
    let first_epoch = row.get("first_epoch")?;
    // A run's first commit holds its task.
    let task = row.optional::<Vec<u8>>("task")?.filter(|_| head.is_none_or(|head| head.id.epoch() < first_epoch));
    Ok(Some(Claim {
        lease: lease_from(&row)?,
        run: runs::info_from(&row)?,
        task: task.map(|task| codec::unpack(&task)).transpose()?,
        decided: Vec::new(),
        head,
        first_epoch,
        attempt: attempt.try_into().unwrap_or(u32::MAX),
        stalls: stalls.try_into().unwrap_or(u32::MAX),
        signal: signal_from(&row)?,
    }))
}

fn lease_from(row: &Row) -> Result<Lease> {
    Ok(Lease {
        run: row.get("run_id")?,
        thread: row.get("thread")?,
        epoch: row.get("epoch")?,
        stamp: row.get("stamp")?,
    })
}

pub(super) fn signal_from(row: &Row) -> Result<Signal> {
    Ok(Signal { cancel: row.optional("cancel")?, demand: row.get("demand")?, steered: steering::count(row)? })
}
