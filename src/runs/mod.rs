//! This node's part in the cluster: taking runs from the queue, executing them, and their live events.

mod approval_reader;
mod approvals;
mod capacity;
mod crons;
mod cursor;
mod event_queue;
mod expiry;
mod feed;
mod heartbeat;
mod history;
mod impact;
mod node;
mod notices;
mod opening;
mod probation;
mod reader;
mod relay;
mod replay;
mod requests;
mod retention;
mod secrets;
mod services;
mod signals;
mod states;
mod supervisor;
mod thread_reader;
mod threads;
mod timers;
mod watchlist;
mod webhooks;
mod worker;
mod writer;

use std::{sync::Arc, time::Duration};

pub(crate) use approval_reader::ApprovalReader;
use backon::{ExponentialBuilder, Retryable};
use history::History;
pub(crate) use impact::Deploy;
use node::Node;
pub(crate) use node::{Settings, Unready};
pub(crate) use reader::{From as ReadFrom, Reader, Reading};
pub(crate) use requests::Planned;
pub(crate) use secrets::Secrets;
pub(crate) use thread_reader::{AwaitedThread, ThreadFrom, ThreadReader};
pub(crate) use threads::AsNode;

use crate::{
    base::Namespace,
    compile::Registry,
    config::Limits,
    domain::{Approval, NewRun, Scope, Thread},
    fairness::{Held, spawn_for},
    store::{Decisions, Offer, ReaderInterest, Result, RunRecord, Store, StoreError},
    telemetry::Metrics,
    thread::{Ending, ThreadState},
};

/// The wait of one who need not look for itself, because a shared poll hints at whatever is due.
const UNTIL_HINTED: Duration = Duration::MAX;

/// A handle on this node. Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Runs(Arc<Node>);

/// A run that has been accepted.
pub(crate) struct Started {
    pub record: RunRecord,
    /// The approvals that were decided with it.
    pub decided: Vec<Approval>,
}

impl Runs {
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    pub fn secrets(&self) -> &Secrets {
        &self.0.secrets
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// How many runs this node executes, and how many it may.
    pub fn load(&self) -> (usize, usize) {
        (self.0.active_runs(), self.0.options.max_concurrent.get())
    }

    /// Lets tool calls in flight finish, hands every run back, and then ends all readers.
    pub async fn shut_down(&self) {
        self.0.shut_down().await;
    }

    /// Accepts a run, with any decisions that it carries.
    pub async fn start(&self, scope: &Scope, run: NewRun, decisions: Option<Decisions>) -> Result<Started> {
        Ok(self.accept(scope, run, decisions, ReaderInterest::Nothing).await?.0)
    }

    /// The same, with a reader that gets its events from the first, whichever node executes it.
    pub async fn start_reading(
        &self,
        scope: &Scope,
        run: NewRun,
        decisions: Option<Decisions>,
    ) -> Result<(Started, Reader)> {
        let (started, tap) = self.accept(scope, run, decisions, ReaderInterest::Live).await?;
        let reader = Reader::new(self.0.clone(), started.record.clone(), tap);
        Ok((started, reader))
    }

    async fn accept(
        &self,
        scope: &Scope,
        mut run: NewRun,
        mut decisions: Option<Decisions>,
        interest: ReaderInterest,
    ) -> Result<(Started, Option<feed::Tap>)> {
        if let Some(from) = run.input.from {
            let thread = self.store().thread(scope, run.thread_id).await?;
            if self.state(&thread).await?.main().checkpoint.as_ref().is_some_and(|newest| newest.id == from) {
                run.input.from = None;
            } else if self.history(thread.key).await?.owner_of(from).await? == Some(Namespace::ROOT) {
                // The calls at a fork are new ones, which no decision made so far is about.
                decisions = None;
            } else {
                return Err(StoreError::not_found("checkpoint", from));
            }
        }
        let (node, scope) = (self.0.clone(), scope.clone());
        // In a task of its own, so that a client that hangs up cannot leave a claimed run without a worker.
        let accepting = spawn_for(scope.identity.clone(), async move {
            let permit = node.permit_for(&scope.identity);
            let fingerprint = node.registry.get(&run.spec.agent).map(|known| known.agent.fingerprint.clone());
            // A decision is never turned away: it may be an approver's, who cannot drain the owner's queue.
            let max_queued = decisions.is_none().then_some(node.limits.queued_runs.get());
            let offer = Offer { node: permit.as_ref().map(|_| node.id), fingerprint, interest, max_queued };
            let accepted = node.store.accept(&scope, &run, decisions.as_ref(), &offer).await?;
            let tap = accepted.claim.zip(permit).map(|(claim, permit)| node.work_on(claim, accepted.opening, permit));
            Ok((Started { record: accepted.record, decided: accepted.decided }, tap))
        });
        accepting.await?
    }

    /// Waits for a run to end, and gives the state that it left. One that was rolled back or
    /// deleted counts as cancelled.
    pub async fn wait(&self, record: &RunRecord) -> Result<(Ending, Held<Arc<ThreadState>>)> {
        match self.wait_for_end(record).await {
            // An error would tell the client to ask again, and it would get the same for ever.
            Err(fault @ StoreError::Unreadable(_)) => {
                tracing::error!(%fault, "a run's result cannot be read");
                Ok((Ending::Failed(StoreError::unreadable_failure()), Held::default()))
            }
            outcome => outcome,
        }
    }

    async fn wait_for_end(&self, record: &RunRecord) -> Result<(Ending, Held<Arc<ThreadState>>)> {
        let (node, mut hints) = (&self.0, self.store().hints().threads.subscribe(record.thread));
        loop {
            let current = node.reread(record).await?;
            match &current {
                Some(RunRecord { run, head, epochs: Some(_), .. }) if let Some(ending) = &run.ending => {
                    return Ok((ending.clone(), node.held_state_at(record.thread, *head).await?));
                }
                Some(current) if current.run.ending.is_none() => {}
                _ => {
                    let (ending, thread) = node.ending_without_result(&record.run).await?;
                    return Ok((ending, self.held_state(&thread).await?));
                }
            }
            let here = node.feed_of(record.run.id).is_some();
            if !here && current.is_some_and(|current| current.interest == ReaderInterest::Nothing) {
                retry_while_db_down(|| node.store.raise_interest(record.run.id, ReaderInterest::End)).await?;
                continue;
            }
            node.wait_for_hint(&mut hints).await?;
        }
    }

    /// A thread's newest state.
    pub async fn state(&self, thread: &Thread) -> Result<Arc<ThreadState>> {
        self.0.state_at(thread.key, thread.head).await
    }

    /// The same, counted against the owner of the request at hand.
    pub async fn held_state(&self, thread: &Thread) -> Result<Held<Arc<ThreadState>>> {
        self.0.held_state_at(thread.key, thread.head).await
    }
}

/// Tries again for as long as a database might take to restart or fail over.
async fn retry_while_db_down<T, F: Future<Output = Result<T>>>(attempt: impl FnMut() -> F) -> Result<T> {
    let delays =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_delay(Duration::from_secs(1));
    attempt
        .retry(delays.with_jitter().without_max_times().with_total_delay(Some(Duration::from_secs(600))))
        .when(|error| matches!(error, StoreError::Unavailable(_)))
        .await
}
