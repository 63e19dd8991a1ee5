//! The loop's part in kept calls: running them, and telling the main agent.
//!
//! Only the run that was queued with a kept call's resolution works on it, since that run has its agent and context.

use std::sync::Arc;

use super::{Agent, Execution, RunError, activation::Activation};
use crate::{
    base::Namespace,
    thread::{Changed, Entry, Moment, Next, Record},
};

/// What the main agent does in a run that was started for kept calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AfterKeptCalls {
    /// Whatever is due, as in any other run.
    GoOn,
    /// It calls the model, which gets the notices.
    Wake,
    /// Nothing. The run has the kept calls' agent and context, so it must not go on with a step that another began.
    Stay,
}

impl Execution {
    /// Takes kept calls as far as they go. One that waits again does not hold the run up.
    pub(super) async fn run_kept_calls(self: &Arc<Self>, agent: Arc<Agent>, step: Namespace) -> Result<(), RunError> {
        match Activation::new(self.clone(), agent, step, None).await.run_calls().await {
            Err(RunError::Paused) => Ok(()),
            outcome => outcome,
        }
    }
}

impl Activation {
    pub(super) fn after_kept_calls(&self) -> AfterKeptCalls {
        let state = self.execution.journal.state();
        let (main, is_for_kept_calls) = (state.main(), state.kept_steps_of(self.execution.run.id).next().is_some());
        // A checkpoint of its own is from an earlier attempt, which had woken the agent already.
        if !self.namespace.is_root() || !is_for_kept_calls || self.made_checkpoint_of(main) {
            return AfterKeptCalls::GoOn;
        }
        let model_call_failed = main.had_failed && main.next() == Next::Model && !main.replied && !state.is_held_up();
        match main.next() {
            next if (next == Next::End || model_call_failed) && state.has_due_notices() => AfterKeptCalls::Wake,
            Next::End => AfterKeptCalls::GoOn,
            _ => AfterKeptCalls::Stay,
        }
    }

    /// Gives the main agent the results of its kept calls.
    pub(super) async fn take_notices(&self) {
        let journal = &self.execution.journal;
        let records = if self.namespace.is_root() { journal.state().due_notices() } else { Vec::new() };
        if records.is_empty() {
            return;
        }
        let mut changed = Changed::default();
        for Record(_, entry) in &records {
            if let Entry::Change(notice) = entry {
                changed.messages.extend(Changed::by(notice).messages);
            }
        }
        journal.append(records).await;
        self.announce(Moment::Hooked { node: "notices".to_owned(), changed });
    }
}
