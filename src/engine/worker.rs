//! One attempt at one run, from its claim to its end.

use std::{ops::ControlFlow, sync::Arc};

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    CommitBuilder, Node,
    handle::{Order, WorkerHandle},
    prepare::{Prepared, outcomes_on_their_way, prepare},
    probation,
    writer::{Remainder, Writer},
};
use crate::{
    agent::{Agent, Execution, Journal, RunError},
    base::{Head, Namespace, RunId},
    compile::Registered,
    domain::{BACKGROUND_TASKS_KEY, InputKind, RunSpec},
    store::{
        Appended, Claim, ClaimedInput, Closed, Closing, EventBatch, Result, StatusUpdate, StoreError,
        retry_while_db_down,
    },
    telemetry::RunWatch,
    thread::{Bill, Commit, Ending, Entry, EventKind, Failure, Moment, Next, Record, Source, ThreadState, Update},
};

pub(super) async fn work(node: &Arc<Node>, handle: &Arc<WorkerHandle>, mut claim: Claim, opening: Option<Commit>) {
    let span = tracing::error_span!("run", thread_id = %claim.run.thread_id, run_id = %claim.run.id);
    handle.feed.publish(Namespace::ROOT, EventKind::Attempt(claim.attempt));
    let _ending = handle.ended.drop_guard_ref();
    let input = claim.input.take();
    let registered = node.registry.load().get(&claim.run.spec.agent).cloned();
    let worker = Worker { node, handle, registered, watch: RunWatch::start(&claim.run, claim.attempt), claim };
    let attempt = async {
        let outcome = match worker.attempt(input, opening).await {
            Err(fault @ StoreError::Unreadable(_)) => {
                tracing::error!(%fault, "the run fails");
                worker.give_up(StoreError::unreadable_failure()).await
            }
            outcome => outcome,
        };
        match outcome {
            Ok(()) => {}
            Err(StoreError::LeaseLost) => {
                tracing::info!("the run has been taken over or deleted, or the database has lost its latest steps")
            }
            // The heartbeat finds the run without a worker, and puts it back in the queue.
            Err(error) => tracing::error!(%error, "this attempt at the run has failed"),
        }
    };
    attempt.instrument(worker.watch.span.clone()).instrument(span).await;
}

struct Worker<'a> {
    node: &'a Arc<Node>,
    handle: &'a Arc<WorkerHandle>,
    claim: Claim,
    /// The run's agent as it was when the attempt began, whatever is reloaded meanwhile.
    registered: Option<Arc<Registered>>,
    watch: RunWatch,
}

/// Why the agent is no longer running.
enum Stop {
    Returned(Result<(), RunError>),
    Ordered(Order),
}

impl Worker<'_> {
    async fn attempt(&self, input: Option<ClaimedInput>, journaled: Option<Commit>) -> Result<()> {
        let Self { node, handle, claim, .. } = self;
        if let Some(failure) = probation::verdict(claim.retries) {
            return self.give_up(failure).await;
        }
        if self.agent().is_err() && Box::pin(node.leave_to_other_nodes(claim)).await? {
            return Ok(());
        }
        let trial = match claim.attempt {
            1 => None,
            _ => Some(Box::pin(node.begin_trial(handle, claim.retries)).await?),
        };
        // In a task of its own, so that the run's commits are not held up by it.
        let _watching =
            trial.map(|trial| AbortOnDropHandle::new(tokio::spawn(trial.watch((*node).clone(), (*handle).clone()))));
        self.run(input, journaled).await
    }

    /// Loads the thread, once its owner's other runs leave enough memory for it and the run's input.
    async fn load(&self, input: Option<&ClaimedInput>) -> Result<ThreadState> {
        let Self { node, handle, claim, .. } = self;
        let load = || retry_while_db_down(|| node.journals.state_at(claim.lease.thread, claim.head));
        let mut state = load().await?;
        let bytes = state.weight() + input.map_or(0, ClaimedInput::undecoded_bytes);
        let reserve = || node.capacity.memory.reserve(&claim.run.owner, bytes);
        let mut reserved = reserve().now_or_never();
        if reserved.is_none() {
            // Its size is known only once it is loaded, but a run that waits must not hold it.
            drop(state);
            reserved = tokio::select! {
                charge = reserve() => Some(charge),
                () = node.told_to_stop(handle) => None,
            };
            state = Box::pin(load()).await?;
        }
        // The feed keeps the account from here on.
        handle.feed.set_state_bytes(bytes);
        drop(reserved);
        Ok((*state).clone())
    }

    async fn run(&self, input: Option<ClaimedInput>, journaled: Option<Commit>) -> Result<()> {
        let Self { node, handle, claim, .. } = self;
        let mut state = self.load(input.as_ref()).await?;
        if state.head != claim.head.map(|head| head.id) {
            // Nothing else can write to the thread, so the database has lost its head, and the claim with it.
            return Err(StoreError::LeaseLost);
        }
        journaled.inspect(|commit| state.apply_commit(commit));
        let mut opening = CommitBuilder::after(state, claim.lease.epoch);

        // What to end with, if there is nothing for the agent to do.
        let mut foregone = None;
        // Whether rows of waits may be left to settle even if none is open at the end. An earlier attempt may have
        // stored one, and a resume may be for one that the journal has lost.
        let mut had_waits = claim.attempt > 1;
        if let Some(input) = input {
            let input = input.decode().await?;
            had_waits |= opening.state.waits().next().is_some();
            had_waits |= matches!(input.kind, InputKind::Resume(_));
            let files = self.registered.as_ref().map(|known| &*known.agent.files.files);
            match Box::pin(prepare(node, claim, files, input, &opening.state)).await? {
                Prepared::Work(planned) => opening = self.open(*planned, &opening.state).await?,
                Prepared::Nothing if opening.state.is_held_up() => foregone = Some(Err(RunError::Paused)),
                Prepared::Nothing => foregone = Some(Ok(())),
                Prepared::Fail(Failure { error, message }) => foregone = Some(Err(RunError::failed(error, message))),
            }
        }

        let mut unsealed = claim.run.clone();
        if let Err(fault) = node.secrets.open_context(&mut unsealed.spec.context) {
            foregone.get_or_insert(Err(RunError::failed("SecretKeyError", fault.to_string())));
        }

        let writer = Writer::new((*node).clone(), (*handle).clone(), claim.run.clone(), opening);
        let execution =
            Execution::new(unsealed, claim.attempt, writer.clone(), node.services.clone(), node.draining.child_token());
        handle.execution.set(Arc::downgrade(&execution)).ok();
        let mut stop = match foregone {
            Some(outcome) => {
                writer.stop();
                writer.announce(&Namespace::ROOT, Moment::Entered(None));
                Stop::Returned(outcome)
            }
            None => self.execute(&execution, &writer).await?,
        };
        while Box::pin(self.conclude(stop, &execution, &writer, had_waits)).await?.is_continue() {
            writer.resume();
            stop = self.execute(&execution, &writer).await?;
        }
        Ok(())
    }

    /// Ends the attempt, unless the run was steered just as it finished, and has more to do.
    async fn conclude(
        &self,
        stop: Stop,
        execution: &Execution,
        writer: &Writer,
        had_waits: bool,
    ) -> Result<ControlFlow<()>> {
        execution.account_for_stopped_calls().await;
        let ending = match stop {
            Stop::Returned(Ok(())) => Ending::Finished,
            Stop::Returned(Err(RunError::Paused)) => Ending::Paused,
            Stop::Returned(Err(stop)) if let Some(failure) = stop.failure() => Ending::Failed(failure),
            Stop::Ordered(Order::Interrupt) => Ending::Cancelled,
            Stop::Ordered(Order::RollBack) => return self.roll_back(writer).await.map(ControlFlow::Break),
            Stop::Ordered(Order::Abandon) => return Err(StoreError::LeaseLost),
            Stop::Returned(Err(_)) | Stop::Ordered(Order::HandBack | Order::Work) => {
                return self.hand_back(writer, execution.attempt()).await.map(ControlFlow::Break);
            }
        };
        journal_ending(writer, execution, self.claim.run.id, &ending).await;
        while let Closed::Steered(steered) = self.close(writer, &ending, had_waits).await? {
            self.handle.heed(Appended::Yes { cancel: None, steered });
            if ending == Ending::Finished {
                return Ok(ControlFlow::Continue(()));
            }
            // This run cannot go on, so the input is left in the thread for the next.
            writer.append_steering().await?;
        }
        Ok(ControlFlow::Break(()))
    }

    /// Commits an opening, and gives what is left for the run's next commit.
    async fn open(&self, opening: CommitBuilder, before: &ThreadState) -> Result<CommitBuilder> {
        let (store, Claim { lease, run, .. }) = (&self.node.store, &self.claim);
        let appended = if opening.changes_waits_of(before) || !opening.pinned.is_empty() {
            let status = StatusUpdate::of(&opening.state, true);
            retry_while_db_down(|| store.append_opening(lease, run, &opening.commit, &opening.pinned, &status)).await?
        } else if opening.has_only_resolutions() {
            // They are safe in their waits' rows, so they can go with the start of the calls.
            return Ok(opening);
        } else {
            retry_while_db_down(|| store.append(lease, &opening.commit)).await?
        };
        self.handle.heed(appended);
        Ok(CommitBuilder::after(opening.state, lease.epoch))
    }

    /// The config may have changed since the run was accepted.
    fn agent(&self) -> Result<Arc<Agent>, RunError> {
        let RunSpec { agent: name, context, .. } = &self.claim.run.spec;
        let gone =
            || RunError::failed("AgentNotFoundError", format!("the config no longer has an agent named `{name}`"));
        let picked = self.registered.as_ref().ok_or_else(gone)?.for_context(context);
        Ok(picked.map_err(|refusal| RunError::failed("ModelNotFoundError", refusal))?.agent.clone())
    }

    async fn execute(&self, execution: &Arc<Execution>, writer: &Writer) -> Result<Stop> {
        let agent = match self.agent() {
            Ok(agent) => agent,
            Err(gone) => return Ok(Stop::Returned(Err(gone))),
        };
        let mut committing = std::pin::pin!(writer.keep_committing());
        let stop = tokio::select! {
            biased;
            order = self.handle.ordered_to_stop() => Stop::Ordered(order),
            outcome = Box::pin(execution.run(agent)) => Stop::Returned(outcome),
            failed = &mut committing => return failed.map(|()| Stop::Ordered(Order::Abandon)),
        };
        writer.stop();
        committing.await.map(|()| stop)
    }

    async fn close(&self, writer: &Writer, ending: &Ending, had_waits: bool) -> Result<Closed> {
        let Self { node, handle, claim, .. } = self;
        let Remainder { state, commit, events } = writer.remainder();
        let last = handle.feed.last_batch(events, ending);
        let closing = Closing {
            run: &claim.run,
            ending,
            fingerprint: self.registered.as_ref().map(|known| known.agent.fingerprint.as_str()),
            commit: commit.as_ref(),
            head: state.head,
            status: &StatusUpdate::of(&state, had_waits || writer.has_begun_a_wait()),
            spent: self.bill(&state),
            steering_taken: state.steering_taken(claim.run.id),
            interest: handle.feed.interest(),
            events: Some(&last),
            last_resort: false,
        };
        let has_tasks = state.main().keys.contains_key(BACKGROUND_TASKS_KEY);
        // Before the commit, which wakes those who will ask for it.
        if let Some(id) = state.head.filter(|id| id.epoch() == claim.lease.epoch) {
            node.journals.keep(claim.lease.thread, Head { id, stamp: claim.lease.stamp }, state.into());
        }
        match retry_while_db_down(|| node.store.close_run(&claim.lease, &closing)).await? {
            Closed::RollBackInstead => return self.roll_back(writer).await.map(|()| Closed::Yes),
            steered @ Closed::Steered(_) => return Ok(steered),
            Closed::Yes => self.announce_end(ending, last),
        }
        if has_tasks || claim.run.spec.parent_to_notify().is_some() {
            node.store.hints().notices.notify_one();
        }
        Ok(Closed::Yes)
    }

    fn bill(&self, state: &ThreadState) -> Bill {
        let mut bill = state.spent_by(self.claim.run.id);
        bill.total.unmeasured_calls += u64::from(self.claim.was_cut_off);
        bill
    }

    fn announce_end(&self, ending: &Ending, last: EventBatch) {
        self.watch.end(self.node.services.metrics(), &self.claim.run.spec.agent, ending);
        self.handle.feed.end(last);
    }

    async fn hand_back(&self, writer: &Writer, attempt: u32) -> Result<()> {
        writer.flush().await?;
        let events = self.handle.feed.unstored().map(|(batch, _)| batch);
        retry_while_db_down(|| self.node.store.hand_back(&self.claim.lease, attempt, events.as_ref())).await
    }

    async fn roll_back(&self, writer: &Writer) -> Result<()> {
        let Self { node, handle, claim, .. } = self;
        let before = retry_while_db_down(|| async {
            let mut history = node.journals.history(claim.lease.thread).await?;
            let last = history.commits().ids().rfind(|id| id.epoch() < claim.first_epoch);
            history.state_at(last).await
        });
        let mut renewal = CommitBuilder::after((*before.await?).clone(), claim.lease.epoch);
        renewal.commit.first = writer.next_entry();
        // The run may have acted on a decision, which must not be acted on a second time.
        renewal.push_renewal(&outcomes_on_their_way(node, claim, &renewal.state).await?);
        let (commit, status) = (renewal.commit_if_any(), StatusUpdate::of(&renewal.state, true));
        let spent = self.bill(&writer.state());
        retry_while_db_down(|| node.store.roll_back(claim, commit, &status, &spent)).await?;
        self.announce_end(&Ending::Cancelled, handle.feed.last_batch(Vec::new(), &Ending::Cancelled));
        Ok(())
    }

    /// Ends the run without reading its journal, which may be what brings workers down.
    async fn give_up(&self, failure: Failure) -> Result<()> {
        let Self { node, handle, claim, .. } = self;
        let ending = Ending::Failed(failure.clone());
        let last = handle.feed.last_batch(Vec::new(), &ending);
        let closing = Closing {
            run: &claim.run,
            ending: &ending,
            fingerprint: None,
            commit: None,
            head: claim.head.map(|head| head.id),
            status: &StatusUpdate::failed(failure),
            spent: self.bill(&ThreadState::default()),
            steering_taken: 0,
            interest: handle.feed.interest(),
            events: Some(&last),
            last_resort: true,
        };
        retry_while_db_down(|| node.store.close_run(&claim.lease, &closing)).await?;
        self.announce_end(&ending, last);
        Ok(())
    }
}

/// Appends and announces what a run's ending leaves in its thread.
async fn journal_ending(writer: &Writer, execution: &Execution, run: RunId, ending: &Ending) {
    let append = async |entries: Vec<Entry>| writer.append(entries.into_iter().map(Record::root).collect()).await;
    if *ending == Ending::Cancelled {
        keep_unfinished_replies(writer, execution).await;
        let results = writer.state().results_at_cancel();
        writer.append(results).await;
    }
    if matches!(ending, Ending::Cancelled | Ending::Failed(_)) {
        let results = writer.state().stopped_kept_calls(run);
        writer.append(results).await;
    }
    // Clients take the newest checkpoint for the thread's state, so a new branch needs one of its own.
    let lacks_checkpoint = Some(writer.state()).filter(|state| state.forked).map(|state| state.main().next());
    if let Some(next) = lacks_checkpoint {
        append(vec![Entry::checkpoint(Source::Update, next)]).await;
    }
    match ending {
        Ending::Failed(failure) => append(vec![Entry::Failure(failure.clone())]).await,
        Ending::Paused => writer.announce(&Namespace::ROOT, Moment::Interrupted),
        Ending::Finished | Ending::Cancelled => {}
    }
}

async fn keep_unfinished_replies(writer: &Writer, execution: &Execution) {
    for (agent, reply) in execution.unfinished_replies() {
        // A subagent whose reply failed may have been dismissed since.
        if writer.state().agent(&agent).is_none() {
            continue;
        }
        let entries = [Entry::Change(Update::message(reply)), Entry::checkpoint(Source::Loop, Next::Model)];
        writer.append(entries.into_iter().map(|entry| Record(agent.clone(), entry)).collect()).await;
        writer.announce(&agent, Moment::Stepped { changed: true });
    }
}
