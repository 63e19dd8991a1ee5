//! Starting, awaiting, steering, listing and cancelling runs.

use std::sync::Arc;

use super::{
    Listing, Result, RunRecord, Service, ServiceError,
    error::if_found,
    planner::Planned,
    updates::{checked_update, settable_by_input},
};
use crate::{
    base::{MessageId, Namespace, RunId, ThreadId},
    domain::{CancelAction, ErrorCode, Page, Run, RunRequest, RunStatus, Scope, StateInput},
    engine::Started,
    events::{ReadFrom, Reader},
    fairness::{Held, Permit},
    store::{ReaderInterest, Resolutions, StoreError},
    thread::{Changed, Ending, MessageChange, Role, ThreadState},
};

impl Service {
    /// Accepts a run, or gives the one that an earlier request with the same idempotency key made.
    pub async fn start_run(&self, scope: &Scope, request: RunRequest) -> Result<RunRecord> {
        if let Some(earlier) = self.earlier_run(scope, &request).await? {
            return Ok(earlier);
        }
        let planned = self.plan(scope, request).await?;
        Ok(self.accept(scope, planned, ReaderInterest::Nothing).await?.record)
    }

    /// The same, with a reader that gets its events from the first, whichever node executes it.
    pub async fn start_and_read_run(&self, scope: &Scope, request: RunRequest) -> Result<Reader> {
        if let Some(earlier) = self.earlier_run(scope, &request).await? {
            return self.read_run(earlier, ReadFrom::Start).await;
        }
        let planned = self.plan(scope, request).await?;
        let started = self.accept(scope, planned, ReaderInterest::Live).await?;
        Ok(self.node.events.read_new(started.record, started.tap))
    }

    /// Accepts a run, unless someone else has meanwhile resolved a wait that it answers.
    pub async fn start_run_strictly(&self, scope: &Scope, request: RunRequest) -> Result<RunRecord> {
        let Planned { run, resolutions } = self.plan(scope, request).await?;
        let resolutions = resolutions.map(|resolutions| Resolutions { strict: true, ..resolutions });
        Ok(self.accept(scope, Planned { run, resolutions }, ReaderInterest::Nothing).await?.record)
    }

    /// Checks every request, and only then accepts them. Each comes as it was read, or as why it could not be.
    pub async fn start_runs(
        &self,
        scope: &Scope,
        requests: impl Iterator<Item = Result<RunRequest, String>>,
    ) -> Result<Held<Vec<Run>>> {
        let (mut plans, mut memory, most) = (Vec::new(), Held::<()>::default(), self.limits().memory_bytes() / 4);
        for (at, request) in requests.enumerate() {
            let planned = async { self.plan(scope, request.map_err(ServiceError::invalid)?).await }.await;
            let planned =
                planned.map_err(|error| error.prefixed(ErrorCode::Invalid, format!("request {at} of the batch")))?;
            // Each run has its own copy of its assistant's settings, however short the body is.
            let weight = memory.weight() + planned.run.spec.weight();
            if weight > most {
                return Err(ServiceError::too_large(format!(
                    "the runs of the batch have more than {} MiB of context and metadata (`limits.memory_mb`); \
                     send fewer",
                    most >> 20
                )));
            }
            memory = Permit::for_about(weight).await?.hold((), weight);
            plans.push(planned);
        }
        let mut runs = Vec::new();
        for (at, planned) in plans.into_iter().enumerate() {
            let started = self.accept(scope, planned, ReaderInterest::Nothing).await;
            let started = started
                .map_err(|error| error.prefixed(ErrorCode::OverLimit, format!("only the first {at} were accepted")))?;
            runs.push(started.record.run);
        }
        Ok(memory.map(|()| runs))
    }

    /// To be asked before planning: that run may have moved the thread on to where the request no longer fits.
    pub async fn earlier_run(&self, scope: &Scope, request: &RunRequest) -> Result<Option<RunRecord>> {
        Ok(self.store().repeated(scope, request.idempotency.as_ref()).await?)
    }

    async fn plan(&self, scope: &Scope, request: RunRequest) -> Result<Planned> {
        self.check_metadata(&request.metadata)?;
        let mut planned = self.catalog.plan(scope, request).await?;
        self.check_quotas(scope, &planned).await?;
        if let Some(resolutions) = planned.resolutions.take_if(|_| !self.registry().connections.is_empty()) {
            planned.resolutions = Some(self.finish_sign_ins_for_run(scope, resolutions).await?);
        }
        Ok(planned)
    }

    pub(super) async fn accept(&self, scope: &Scope, planned: Planned, interest: ReaderInterest) -> Result<Started> {
        let Planned { mut run, mut resolutions } = planned;
        if let Some(from) = run.input.from {
            let thread = self.store().thread(scope, run.thread_id).await?;
            if self.catalog.state(&thread).await?.main().checkpoint.as_ref().is_some_and(|newest| newest.id == from) {
                run.input.from = None;
            } else if self.history(thread.key).await?.owner_of(from).await? == Some(Namespace::ROOT) {
                // The calls at a fork are new ones, which no resolution so far is about.
                (resolutions, run.may_answer) = (None, false);
            } else {
                return Err(ServiceError::not_found("checkpoint", from));
            }
        }
        let message = run.may_answer.then(|| run.clone());
        match (self.node.accept(scope, run, resolutions, interest).await, message) {
            (Err(StoreError::QuestionOpen(_)), Some(message)) => {
                let Planned { run, resolutions } = self.catalog.plan_as_answer(scope, message).await?;
                Ok(self.node.accept(scope, run, resolutions, interest).await?)
            }
            (accepted, _) => Ok(accepted?),
        }
    }

    /// Waits for a run to end, and gives the state that it left. One that was rolled back or
    /// deleted counts as cancelled.
    pub async fn wait_for_run(&self, record: &RunRecord) -> Result<(Ending, Held<Arc<ThreadState>>)> {
        match self.node.events.wait_for_end(record).await {
            // An error would tell the client to ask again, and it would get the same for ever.
            Err(fault @ StoreError::Unreadable(_)) => {
                tracing::error!(%fault, "a run's result cannot be read");
                Ok((Ending::Failed(StoreError::unreadable_failure()), Held::default()))
            }
            outcome => Ok(outcome?),
        }
    }

    /// Adds the user's messages to a run that has not ended, and gives their ids.
    pub async fn steer(
        &self,
        scope: &Scope,
        thread: ThreadId,
        run: RunId,
        input: StateInput,
    ) -> Result<Vec<MessageId>> {
        let agent = self.store().run(scope, thread, run).await?.run.spec.agent;
        let is_users = |change: &_| matches!(change, MessageChange::Put(message) if message.role == Role::Human);
        if input.messages.is_empty() || !input.messages.iter().all(is_users) {
            return Err(ServiceError::invalid("`input.messages` must have at least one message, and only the user's"));
        }
        let registry = self.registry();
        let agent = registry.get(&agent);
        let input = checked_update(self.limits(), input, |name| settable_by_input(&agent?.agent, name))?;
        if !input.files.is_empty() {
            let mut files =
                self.catalog.state(&self.store().thread(scope, thread).await?).await?.files(&Namespace::ROOT);
            let before = files.len();
            input.files.iter().for_each(|change| files.apply(change));
            self.limits().check_file_count(before, files.len()).map_err(ServiceError::invalid)?;
        }
        let ids = Changed::by(&input).messages;
        self.store().steer(scope, thread, run, input).await?;
        Ok(ids)
    }

    pub async fn run(&self, scope: &Scope, thread: ThreadId, run: RunId) -> Result<RunRecord> {
        Ok(self.store().run(scope, thread, run).await?)
    }

    /// A run by itself, counted against the owner of the request at hand.
    pub async fn held_run(&self, scope: &Scope, thread: ThreadId, run: RunId) -> Result<Held<Run>> {
        Ok(self.store().held_run(scope, thread, run).await?)
    }

    pub async fn latest_run(&self, scope: &Scope, thread: ThreadId) -> Result<Option<RunRecord>> {
        let thread = self.store().thread(scope, thread).await?.key;
        Ok(self.store().latest_run(thread).await?)
    }

    pub async fn list_runs(
        &self,
        scope: &Scope,
        thread: ThreadId,
        status: Option<RunStatus>,
        page: Page,
    ) -> Result<Listing<Run>> {
        let thread = self.store().thread(scope, thread).await?.key;
        Ok(self.store().list_runs(thread, status, page).await?)
    }

    pub async fn delete_run(&self, scope: &Scope, thread: ThreadId, run: RunId) -> Result<()> {
        Ok(self.store().delete_run(scope, thread, run).await?)
    }

    /// A run that has ended is not found.
    pub async fn cancel_run(&self, scope: &Scope, thread: ThreadId, run: RunId, action: CancelAction) -> Result<()> {
        Ok(self.store().cancel(scope, thread, run, action).await?)
    }

    pub async fn cancel_if_active(
        &self,
        scope: &Scope,
        thread: ThreadId,
        run: RunId,
        action: CancelAction,
    ) -> Result<()> {
        if_found(self.cancel_run(scope, thread, run, action).await).map(drop)
    }

    /// Passes over those that have ended.
    pub async fn cancel_runs(
        &self,
        scope: &Scope,
        thread: ThreadId,
        runs: &[RunId],
        action: CancelAction,
    ) -> Result<()> {
        self.store().thread(scope, thread).await?;
        for run in runs {
            self.cancel_if_active(scope, thread, *run, action).await?;
        }
        Ok(())
    }

    /// Every run within reach that has not ended, or those of them that have a status.
    pub async fn cancel_all_runs(&self, scope: &Scope, status: Option<RunStatus>, action: CancelAction) -> Result<()> {
        // Newest first, so that cancelling one does not start the run that is queued behind it.
        for (owner, thread, run) in self.store().active_run_ids(scope, status).await?.into_iter().rev() {
            self.cancel_if_active(&Scope::of(owner), thread, run, action).await?;
        }
        Ok(())
    }
}
