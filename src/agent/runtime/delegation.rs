//! A call that hands its work on: to a subagent, or to a program.

use std::sync::{Arc, atomic::Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::Instrument;

use super::{CallSite, Runtime};
use crate::{
    agent::{Agent, EVAL_TOOL, Report, RunError, ToolOutput, activation::Activation, program::NewProgram},
    telemetry,
    thread::{Entry, Failure, Next, Outcome, ParentCall, Source, Spawn, Update, View, Work},
};

impl Runtime {
    /// Waits until fewer than `limit` subagents of the run are at work at the depth below this one.
    pub(crate) async fn delegation_turn(&self, limit: usize) -> Option<OwnedSemaphorePermit> {
        let (turns, depth) = (&self.activation.execution.delegation_turns, self.activation.agents_upward().count());
        let turns = turns.lock().entry(depth).or_insert_with(|| Semaphore::new(limit).into()).clone();
        turns.acquire_owned().await.ok()
    }

    /// Runs a subagent for this tool call and gives its last state. One that has begun goes on
    /// from where it stands, and one that has finished just gives its state again.
    pub(crate) async fn delegate(&self, agent: Arc<Agent>, spawn: Spawn, input: Update) -> Result<View, RunError> {
        let call = self.delegating_call()?;
        self.check_still_wanted()?;
        let execution = &self.activation.execution;
        let namespace = self.namespace().child(call.key);
        let caller = ParentCall { subagent: spawn.name.clone(), call: call.id.clone() };
        let called_by = Some((self.activation.clone(), caller.clone()));
        let subagent = Activation::new(execution.clone(), agent, namespace.clone(), called_by).await;
        if execution.journal.state().agent(&namespace).is_none() {
            let opening = [Entry::Spawn(spawn), Entry::Input(input), Entry::checkpoint(Source::Input, Next::Model)];
            execution.journal.append(opening.map(|entry| subagent.record(entry)).into()).await;
        }
        self.note_sent();
        let stopwatch = subagent.time(Work::Subagent, caller.subagent.clone());
        let span = telemetry::subagent_span(&caller.subagent);
        let ran = Box::pin(subagent.run()).instrument(span.clone()).await;
        let failure = ran.as_ref().err().and_then(RunError::failure);
        if let Some(failure) = &failure {
            telemetry::record_failure(&span, &failure.error, &failure.message);
        }
        stopwatch.finish_or_pause(ran.as_ref().err(), failure.as_ref().map(|failure| failure.message.as_str())).await;
        subagent.announce_leaving(caller, ran.as_ref().map(|()| Outcome::Finished));
        ran.map(|()| execution.journal.state().view(&namespace))
    }

    /// A model that hears of a subagent's failure for want of budget is stopped at its next step. A program could catch
    /// that and go on, so it is stopped here, unless the budget was the subagent's own.
    pub(crate) async fn stop_program_if_over_budget(&self, failure: &Failure) -> Result<(), RunError> {
        if self.is_in_program() && failure.error == RunError::OVER_BUDGET {
            self.activation.check_budgets(Work::Model, self.call_index()).await?;
            self.activation.check_budgets(Work::Tool, self.call_index()).await?;
        }
        Ok(())
    }

    /// If this call has a program under way, and something kept it from going on, adds what it had done.
    pub(in crate::agent) fn with_calls_of_unreached_program(&self, output: ToolOutput) -> ToolOutput {
        let call = self.call.as_ref().filter(|_| output.failed && !self.draft.lock().sent);
        let state = || self.activation.execution.journal.state();
        let Some(made) = call.and_then(|call| state().calls_made_by(&self.namespace().child(call.key))) else {
            return output;
        };
        ToolOutput::refusal(format!("{}\n\nIts program had begun. {made}", output.content.text()))
    }

    /// Runs a program for this tool call. One that has begun goes on from where it stands.
    pub(crate) async fn eval(&self, source: &str) -> Result<Report, RunError> {
        let call = self.delegating_call()?;
        self.note_sent();
        let caller = ParentCall { subagent: EVAL_TOOL.to_owned(), call: call.id.clone() };
        let program = NewProgram { key: call.key, caller, source: source.into(), workflow_context: None };
        self.activation.run_program(program).await
    }

    fn delegating_call(&self) -> Result<&CallSite, RunError> {
        // The calls that it leads to may have to wait for that.
        self.release_memory();
        self.call.as_ref().ok_or_else(|| RunError::failed("MiddlewareError", "only a tool can delegate"))
    }

    /// Whether a program made this call, and no model is to read its result.
    pub(crate) fn is_in_program(&self) -> bool {
        self.activation.is_program
    }

    /// Stops a call that was still waiting for its turn when its program ended.
    pub(in crate::agent) fn check_still_wanted(&self) -> Result<(), RunError> {
        let is_abandoned = self.activation.has_ended.load(Ordering::Relaxed) && !self.has_begun();
        if is_abandoned && !self.draft.lock().sent { Err(RunError::Paused) } else { Ok(()) }
    }
}
