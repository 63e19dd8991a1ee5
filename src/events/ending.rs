//! Waiting for a run to end, wherever it executes.

use std::sync::Arc;

use super::Events;
use crate::{
    domain::{Run, Scope, Thread},
    fairness::Held,
    store::{ReaderInterest, Result, RunRecord, StoreError, retry_while_db_down},
    thread::{Ending, Failure, ThreadState},
};

impl Events {
    /// Waits for a run to end, and gives the state that it left. One that was rolled back or
    /// deleted counts as cancelled.
    pub async fn wait_for_end(&self, record: &RunRecord) -> Result<(Ending, Held<Arc<ThreadState>>)> {
        let mut hints = self.store.hints().threads.subscribe(record.thread);
        loop {
            let current = self.reread(record).await?;
            match &current {
                Some(RunRecord { run, head, epochs: Some(_), .. }) if let Some(ending) = &run.ending => {
                    return Ok((ending.clone(), self.journals.held_state_at(record.thread, *head).await?));
                }
                Some(current) if current.run.ending.is_none() => {}
                _ => {
                    let (ending, thread) = self.ending_without_result(&record.run).await?;
                    return Ok((ending, self.journals.held_state_at(thread.key, thread.head).await?));
                }
            }
            let executes_here = self.feed_of(record.run.id).is_some();
            if !executes_here && current.is_some_and(|current| current.interest == ReaderInterest::Nothing) {
                retry_while_db_down(|| self.store.raise_interest(record.run.id, ReaderInterest::End)).await?;
                continue;
            }
            self.wait_for_hint(&mut hints).await?;
        }
    }

    /// A run's row as it is now, or `None` if it has been deleted.
    pub(super) async fn reread(&self, record: &RunRecord) -> Result<Option<RunRecord>> {
        let scope = Scope::system();
        match retry_while_db_down(|| self.store.run(&scope, record.run.thread_id, record.run.id)).await {
            Err(StoreError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// How a run ended that never began or is no longer stored, and its thread.
    pub(super) async fn ending_without_result(&self, run: &Run) -> Result<(Ending, Thread)> {
        // Someone else may have made a thread of the same id since.
        let scope = Scope::of(run.owner.clone());
        let thread = retry_while_db_down(|| self.store.thread(&scope, run.thread_id)).await?;
        // Accepting a run moves this time on, and rolling it back does not undo that. Only a failover does.
        let ending = if thread.state_updated_at < run.created_at {
            Ending::Failed(Failure::new("NotFoundError", "the database has lost this run in a failover"))
        } else {
            Ending::Cancelled
        };
        Ok((ending, thread))
    }
}
