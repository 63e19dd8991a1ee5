//! Ending a run that this node holds.
//!
//! The writes commit only if the run has its epoch, and no rollback, steering or reader that its worker has not heard
//! of. So steering is never lost: while some is untaken, the run goes on.

use super::{
    Claim, EventBatch, Lease, ReaderInterest, Result, StatusUpdate, Store, StoreError, codec, crash, deliveries,
    events,
    hints::{Hint, Reach},
    journal, leases, notices, resolving, settling,
    sql::{Sql, sql},
    usage,
    writes::Writes,
};
use crate::{
    base::{EntryId, ThreadKey, Timestamp},
    domain::{CancelAction, RunInfo},
    thread::{Bill, Commit, Ending},
};

/// Most often this node takes it, having just made room.
const NEXT_RUN: (Hint, Reach) = (Hint::Queue, Reach::Soon);

/// All that commits with the end of a run.
pub(crate) struct Closing<'a> {
    pub run: &'a RunInfo,
    pub ending: &'a Ending,
    pub fingerprint: Option<&'a str>,
    pub commit: Option<&'a Commit>,
    /// The thread's head after that commit.
    pub head: Option<EntryId>,
    pub status: &'a StatusUpdate,
    pub spent: Bill,
    /// How many of the inputs that it was steered with are in the journal.
    pub steering_taken: usize,
    /// What its readers want, as far as its worker has heard.
    pub interest: ReaderInterest,
    /// Its events that are not stored yet. They are dropped if no reader wants them.
    pub events: Option<&'a EventBatch>,
    /// The thread's journal cannot be worked with, so the run ends even if a rollback was asked for.
    pub last_resort: bool,
}

impl Closing<'_> {
    /// The newest entry that must be in the journal already.
    fn builds_on(&self) -> Option<EntryId> {
        self.commit.map_or(self.head, |commit| commit.parent)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closed {
    Yes,
    /// A rollback was asked for first, and nothing was written.
    RollBackInstead,
    /// It has now been steered with this many inputs, not all of them taken, and nothing was written.
    Steered(usize),
}

impl Store {
    /// Ends a run. Its last entries, its waits, its last events and its webhook commit with it.
    pub async fn close_run(&self, lease: &Lease, closing: &Closing<'_>) -> Result<Closed> {
        let mut interest = closing.interest;
        loop {
            let writes = self.aftermath(lease, closing, interest);
            let hints = writes.hints.clone();
            if let Some(thread) = crash::around(self.db.commit_if(ending(lease, closing, interest), writes)).await? {
                self.hints.raise((thread.get::<i64>("active_runs")? > 1).then_some(NEXT_RUN));
                return Ok(Closed::Yes);
            }
            let ours = sql!("SELECT ending, cancel, demand, steered FROM @runs").where_held(lease);
            let ours = ours.and_not_lost(lease, closing.builds_on());
            let row = self.db.one(ours).await?.ok_or(StoreError::LeaseLost)?;
            if row.optional::<String>("ending")?.is_some() {
                // Under this epoch only this worker can have ended it, in a try whose answer was lost.
                self.hints.raise(hints.into_iter().chain([NEXT_RUN]));
                return Ok(Closed::Yes);
            }
            let signal = leases::signal_from(&row)?;
            if signal.cancel == Some(CancelAction::Rollback) && !closing.last_resort {
                return Ok(Closed::RollBackInstead);
            } else if signal.steered > closing.steering_taken && !closing.last_resort {
                return Ok(Closed::Steered(signal.steered));
            } else if signal.interest <= interest {
                return Err(StoreError::Broken(format!("run `{}` has no thread", lease.run)));
            }
            interest = signal.interest;
        }
    }

    fn aftermath(&self, lease: &Lease, closing: &Closing<'_>, interest: ReaderInterest) -> Writes {
        let mut writes = self.status_writes(lease.thread, Some(closing.run), closing.status, 1);
        if let Some(commit) = closing.commit {
            writes.push(journal::insertion(lease.thread, lease.stamp, commit));
        }
        events::add(&mut writes, closing.events.filter(|_| interest >= ReaderInterest::Events));
        deliveries::add_for_run(&mut writes, lease.thread, closing.run);
        // A background task that sleeps or awaits a callback has no news for its parent.
        if !(*closing.ending == Ending::Paused && closing.status.goes_on_by_itself()) {
            notices::add(&mut writes, closing.run);
        }
        if closing.last_resort {
            writes.push(resolving::shelve_all(lease.thread));
        }
        // A resolution that has lost its run is owed another, now that this one is over. A poll would find it later.
        if closing.status.waits.iter().flatten().any(|open| open.kept || *closing.ending != Ending::Paused) {
            writes.hint(Hint::Deadlines, Reach::Here);
        }
        writes.push(usage::addition(lease.thread, closing.run, &closing.spent));
        wake_readers(&mut writes, lease.thread, interest);
        writes
    }

    /// Deletes a run and all that it wrote. `renewal` follows what is left, if that has open or kept calls.
    pub async fn roll_back(
        &self,
        claim: &Claim,
        renewal: Option<&Commit>,
        status: &StatusUpdate,
        spent: &Bill,
    ) -> Result<()> {
        let Lease { thread: key, stamp, .. } = claim.lease;
        let mut tx = self.db.begin().await?;
        let thread = tx.one(sql!("SELECT active_runs FROM @threads WHERE key = $1 @lock", key)).await?;
        if thread.ok_or(StoreError::LeaseLost)?.get::<i64>("active_runs")? > 1 {
            tx.hint(Hint::Queue, Reach::Everywhere);
        }
        let delete = sql!("DELETE FROM @runs").where_held(&claim.lease).push(" AND @unended RETURNING demand");
        let interest = tx.one(delete).await?.ok_or(StoreError::LeaseLost)?.get("demand")?;
        tx.run(sql!("DELETE FROM @commits WHERE thread = $1 AND id >= $2", key, claim.first_epoch.first_entry()))
            .await?;
        tx.run(super::pins::asking_for_review(key)).await?;
        if let Some(commit) = renewal {
            tx.run(journal::insertion(key, stamp, commit)).await?;
        }
        let asker = settling::latest_asker(&mut tx, key).await?;
        let mut writes = self.status_writes(key, asker.as_ref(), status, 1);
        // What it spent stays spent.
        writes.push(usage::addition(key, &claim.run, spent));
        wake_readers(&mut writes, key, interest);
        tx.apply(writes).await?;
        tx.commit().await
    }
}

/// Ends the run unless it has been taken over, or more has been asked of it than its worker knows.
/// Gives the number of its thread's runs, itself included.
fn ending(lease: &Lease, closing: &Closing<'_>, interest: ReaderInterest) -> Sql {
    let end = sql!(
        "UPDATE @runs SET status = $3, ending = $4, head = $5, updated_at = $6, fingerprint = coalesce($7, fingerprint), \
         node = NULL, task = NULL, steering = NULL,",
        lease.thread,
        interest,
        closing.ending.status(),
        codec::to_json(closing.ending),
        closing.head,
        Timestamp::now(),
        closing.fingerprint,
    );
    let has_heard_all = "cancel IS DISTINCT FROM 'rollback' AND coalesce(steered, 0) <= ?";
    // The first subquery locks the thread before the run. Only with a lock does the second see the runs
    // that were added while the first waited.
    (usage::set(end, closing.run, &closing.spent.total))
        .where_held(lease)
        .and_not_lost(lease, closing.builds_on())
        .push(" AND @unended AND demand <= $2")
        .and(has_heard_all, (!closing.last_resort).then_some(closing.steering_taken))
        .push(" AND EXISTS (SELECT 1 FROM @threads WHERE key = $1 @lock)")
        .push(" RETURNING (SELECT active_runs FROM @threads WHERE key = $1 @lock) AS active_runs")
}

fn wake_readers(writes: &mut Writes, thread: ThreadKey, interest: ReaderInterest) {
    writes.hint(
        Hint::Thread(thread.0),
        if interest == ReaderInterest::Nothing { Reach::Here } else { Reach::Everywhere },
    );
}
