//! Following and cancelling a chain: a run with all those that resume it, whoever resolves its waits.
//!
//! A chain's status is not stored. It is read from its latest run and its pending waits.

use super::{Result, RunRecord, Service, ServiceError, threads::RACES};
use crate::{
    base::{ChainId, Namespace},
    domain::{
        CancelAction, Chain, ChainStatus, ErrorCode, IfMissing, RequestedWork, RunRequest, RunStatus, Scope,
        StateInput, Strategy, ThreadName, WaitRecord, WrittenFile,
    },
    events::{Reading, ThreadFrom},
    fairness::Held,
    thread::{Ending, EventKind, View},
};

/// A chain, with its latest run.
pub(crate) struct ChainRecord {
    pub chain: Chain,
    pub latest: RunRecord,
}

impl Service {
    pub async fn chain(&self, scope: &Scope, id: ChainId) -> Result<ChainRecord> {
        let mut latest = self.store().latest_run_of_chain(scope, id).await?;
        let mut waits = Vec::new();
        for _ in 0..RACES {
            if latest.run.ending.is_none() {
                break;
            }
            waits = self.waits_of_chain(scope, &latest).await?;
            // A wait that was resolved just now has a run that goes on, which was committed with the resolution.
            let again = self.store().latest_run_of_chain(scope, id).await?;
            if again.run.id == latest.run.id {
                break;
            }
            latest = again;
        }
        let status = match &latest.run.ending {
            None if latest.run.status == RunStatus::Pending => ChainStatus::Queued,
            None => ChainStatus::Running,
            Some(Ending::Failed(failure)) => ChainStatus::Failed(failure.clone()),
            Some(Ending::Finished | Ending::Paused) if !waits.is_empty() => {
                ChainStatus::Waiting(waits.into_iter().map(|record| record.wait).collect())
            }
            Some(Ending::Finished) => ChainStatus::Finished,
            Some(Ending::Paused | Ending::Cancelled) => ChainStatus::Cancelled,
        };
        let thread = self.thread(scope, latest.run.thread_id).await?;
        let name = thread.metadata.get(ThreadName::KEY).and_then(|name| name.as_str());
        let thread_name = name.map_or_else(|| thread.id.to_string(), str::to_owned);
        Ok(ChainRecord {
            chain: Chain { id, thread: thread.id, thread_name, status, updated_at: latest.run.updated_at },
            latest,
        })
    }

    async fn waits_of_chain(&self, scope: &Scope, member: &RunRecord) -> Result<Vec<WaitRecord>> {
        let pending = self.store().pending_waits(scope, member.run.thread_id).await?.into_iter();
        let own = pending.filter(|(_, spec)| spec.options.chain == member.run.spec.options.chain);
        Ok(own.map(|(record, _)| record).collect())
    }

    /// Waits until a chain has another run, or stands otherwise than it did.
    pub async fn changed_chain(&self, scope: &Scope, seen: &ChainRecord) -> Result<ChainRecord> {
        let thread = self.thread(scope, seen.chain.thread).await?;
        let mut reader = self.read_thread(thread, ThreadFrom::Now).await?;
        let begins_or_ends = |reading: &Reading| match reading {
            Reading::Event(event) | Reading::Past(event) => {
                matches!(event.kind, EventKind::Attempt(_) | EventKind::End(_))
            }
            Reading::Gap => true,
        };
        loop {
            let now = self.chain(scope, seen.chain.id).await?;
            if now.latest.run.id != seen.latest.run.id || now.chain.status != seen.chain.status {
                return Ok(now);
            }
            while !reader.next().await?.1.iter().any(begins_or_ends) {}
        }
    }

    /// Waits until a chain is over, or needs a person.
    pub async fn settled_chain(&self, scope: &Scope, mut record: ChainRecord) -> Result<ChainRecord> {
        while record.chain.status.goes_on_by_itself() {
            record = if record.latest.run.ending.is_none() {
                self.wait_for_run(&record.latest).await?;
                self.chain(scope, record.chain.id).await?
            } else {
                self.changed_chain(scope, &record).await?
            };
        }
        Ok(record)
    }

    /// The main agent as the chain's latest run left it, or as it is now if that has not ended.
    pub async fn view_of_chain(&self, scope: &Scope, record: &ChainRecord) -> Result<Held<View>> {
        let state = match record.latest.run.ending {
            Some(_) => self.wait_for_run(&record.latest).await?.1,
            None => self.held_state(&self.thread(scope, record.chain.thread).await?).await?,
        };
        Ok(state.map(|state| state.view(&Namespace::ROOT)))
    }

    /// The files whose last change fell in a chain's time, once it has stopped.
    pub async fn files_of_chain(&self, scope: &Scope, record: &ChainRecord) -> Result<Held<Vec<WrittenFile>>> {
        let ChainRecord { chain, latest } = record;
        if latest.run.ending.is_none() {
            return Ok(Held::default());
        }
        let from = self.store().start_of_chain(chain.id).await?;
        // A disk's clock may be ahead of the database's, so the end is left open while nothing has come after it.
        let is_last = self.store().latest_run(latest.thread).await?.is_some_and(|last| last.run.id == latest.run.id);
        self.files_written(scope, chain.thread, |at| from <= at && (is_last || at <= chain.updated_at)).await
    }

    /// Stops a chain's work and abandons its waits. It is refused if the chain has ended by itself.
    pub async fn cancel_chain(&self, scope: &Scope, id: ChainId) -> Result<ChainRecord> {
        for _ in 0..RACES {
            let record = self.chain(scope, id).await?;
            let (thread, latest) = (record.chain.thread, &record.latest);
            match record.chain.status {
                ChainStatus::Finished | ChainStatus::Failed(_) => {
                    return Err(ServiceError::new(ErrorCode::RunEnded, "it has already ended"));
                }
                ChainStatus::Queued | ChainStatus::Running => {
                    // Newest first, so that no queued run starts when the one before it stops.
                    for run in self.store().active_runs_of_chain(id).await? {
                        self.cancel_if_active(scope, thread, run, CancelAction::Interrupt).await?;
                    }
                    self.wait_for_run(latest).await?;
                }
                // A cancelled run may leave a wait open too, whose resolution would start it again.
                ChainStatus::Waiting(_) | ChainStatus::Cancelled => match &*self.waits_of_chain(scope, latest).await? {
                    [] if record.chain.status == ChainStatus::Cancelled => return Ok(record),
                    [] => {}
                    waits => self.abandon(scope, waits, latest).await?,
                },
            }
        }
        Err(ServiceError::new(ErrorCode::ThreadBusy, "it keeps being resumed; try again"))
    }

    async fn abandon(&self, scope: &Scope, waits: &[WaitRecord], latest: &RunRecord) -> Result<()> {
        if let Some(kept) = waits.iter().find(|record| record.kept) {
            return Err(ServiceError::new(
                ErrorCode::ThreadBusy,
                format!("its call is kept: {}", kept.how_it_is_resolved()),
            ));
        }
        let mut request = RunRequest::new(&latest.run.spec.agent, Some(latest.run.thread_id), StateInput::default());
        request.work = RequestedWork::Drop(StateInput::default());
        request.if_missing = IfMissing::Reject;
        request.context = self.catalog.opened(&latest.run.spec.context)?;
        // Behind another run, it would drop what that one waits for.
        request.options.strategy = Strategy::Reject;
        let dropping = self.start_run(scope, request).await?;
        self.wait_for_run(&dropping).await.map(drop)
    }
}
