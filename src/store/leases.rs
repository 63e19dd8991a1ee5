//! Which node holds which run: the fence, takeover and handing back.

use std::time::Duration;

use super::{
    EventBatch, ReaderInterest, Result, Retries, Store, events,
    hints::{Hint, Reach},
    sql::{Row, Sql, sql},
    steering,
    writes::Writes,
};
use crate::{
    base::{EntryId, Epoch, NodeId, RunId, Stamp, ThreadKey},
    domain::CancelAction,
};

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
            // Only as a test: SQLite would make it a join, and then plan the statement again at each commit.
            Some(entry) => self.and_test(|test| {
                test.push_with(" AND EXISTS (SELECT 1 FROM @commits WHERE thread = ?", lease.thread)
                    .push_with(" AND id = ?)", entry)
            }),
            None => self,
        }
    }
}

/// What others have asked of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Signal {
    pub cancel: Option<CancelAction>,
    pub interest: ReaderInterest,
    /// How many inputs it has been steered with.
    pub steered: usize,
}

impl Store {
    /// The runs that the database takes this node to hold. One whose flags cannot be read has no signal.
    pub async fn held_by(&self, node: NodeId) -> Result<Vec<(Lease, Option<Signal>)>> {
        let held = "SELECT run_id, thread, epoch, stamp, cancel, demand, steered FROM @runs \
             WHERE status = 'running' AND node = $1";
        let rows = self.db.all(sql!(held, node)).await?;
        rows.iter().map(|row| Ok((lease_from(row)?, signal_from(row).ok()))).collect()
    }

    /// Puts the runs of nodes whose leases have lapsed back in the queue, and says how many. Each may have lost a model
    /// call, so its cost is no longer known to be whole.
    pub async fn release_dead_nodes(&self) -> Result<usize> {
        let released = self.db.all(sql!(
            "UPDATE @runs SET node = NULL, was_cut_off = 1 WHERE run_id IN (SELECT run_id FROM @runs \
             WHERE status = 'running' AND node IS NOT NULL \
             AND node NOT IN (SELECT node FROM @nodes WHERE seen_at + lease > @now) @try_lock) RETURNING run_id"
        ));
        Ok(released.await?.len())
    }

    /// Records how a run's retries will stand if this attempt dies.
    pub async fn set_retries(&self, lease: &Lease, retries: Retries) -> Result<()> {
        let set =
            sql!("UPDATE @runs SET crashes = $1, stalls = $2", i64::from(retries.crashes), i64::from(retries.stalls));
        self.db.all(set.where_held(lease)).await.map(drop)
    }

    /// Puts back a run that this node holds but has no worker for.
    pub async fn release(&self, lease: &Lease) -> Result<()> {
        self.db.all(sql!("UPDATE @runs SET node = NULL, was_cut_off = 1").where_held(lease)).await.map(drop)
    }

    /// Puts a run back in good order, with its last events, for another node to go on with.
    pub async fn hand_back(&self, lease: &Lease, attempt: u32, events: Option<&EventBatch>) -> Result<()> {
        let mut tx = self.db.begin().await?;
        let release = "UPDATE @runs SET node = NULL, crashes = 0, stalls = 0, attempt = $1, demand = $2";
        tx.run(sql!(release, i64::from(attempt), ReaderInterest::Live).where_held(lease)).await?;
        let mut writes = Writes::default();
        events::add(&mut writes, events);
        writes.hint(Hint::Queue, Reach::Everywhere);
        tx.apply(writes).await?;
        tx.commit().await
    }

    /// Whether another node is alive, and the run is not cancelled and was first claimed within this time.
    pub async fn may_go_to_another_node(&self, run: RunId, node: NodeId, within: Duration) -> Result<bool> {
        let ask = "SELECT 1 FROM @runs WHERE run_id = $1 AND cancel IS NULL AND started_at + $3 > @now \
             AND EXISTS (SELECT 1 FROM @nodes WHERE node <> $2 AND seen_at + lease > @now)";
        Ok(self.db.one(sql!(ask, run, node, within)).await?.is_some())
    }

    pub async fn forget_node(&self, node: NodeId) -> Result<()> {
        self.db.all(sql!("DELETE FROM @nodes WHERE node = $1", node)).await.map(drop)
    }
}

pub(super) fn lease_from(row: &Row) -> Result<Lease> {
    Ok(Lease {
        run: row.get("run_id")?,
        thread: row.get("thread")?,
        epoch: row.get("epoch")?,
        stamp: row.get("stamp")?,
    })
}

pub(super) fn signal_from(row: &Row) -> Result<Signal> {
    Ok(Signal { cancel: row.optional("cancel")?, interest: row.get("demand")?, steered: steering::count(row)? })
}
