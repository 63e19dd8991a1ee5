//! A call that waits for something from outside.

use std::sync::Arc;

use tokio::sync::MutexGuard;

use super::Runtime;
use crate::{
    agent::RunError,
    base::{CallId, MessageId, Object, Timestamp},
    thread::{Awaited, Entry, Received, Subject, ToolCall, Wait, WaitKind, WaitOutcome},
};

/// The end of each run on a thread has a statement for each of its open waits.
const MAX_OPEN_WAITS: usize = 256;

/// Each wait's row has the run's context again.
const MAX_REPEATED_BYTES: usize = 64 << 20;

/// What a call can [wait](Runtime::wait) for.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum WaitFor {
    /// The answer of the thread's owner.
    Question {
        /// What they are asked.
        question: String,
        /// Answers to offer them. They may give another.
        options: Vec<String>,
    },
    /// The result of a tool that the owner's application runs.
    ClientTool {
        /// The tool.
        name: String,
        /// Its arguments.
        args: Object,
    },
    /// A moment, by the database's clock.
    Timer(Timestamp),
}

impl Runtime {
    /// Gives what a tool call waits for, once that has come.
    ///
    /// Until then the run ends, and the call holds nothing. The call is then entered again from its start, in another
    /// run, and its earlier waits give their outcomes again, in order. Changes that it made before are dropped. If new
    /// input ends the wait, the model is told so, and the call is not entered again. If the thread has too many
    /// waits open, the outcome is an error at once. An error that a client sends is an outcome too, and not an `Err`.
    /// Only an `Idempotent` tool keeps its idempotency key over a wait.
    ///
    /// # Errors
    /// [`RunError::Paused`] while it waits, which the caller must pass on. The run fails if this is not a tool call,
    /// or is one that cannot be entered again: the tool's effect must be `Contained` or `Idempotent`.
    pub async fn wait(&self, wanted: WaitFor) -> Result<Arc<WaitOutcome>, RunError> {
        let misuse = |reason| RunError::failed("MiddlewareError", reason);
        let site = self.call.as_ref().ok_or_else(|| misuse("only a tool call can wait"))?;
        let (call, earlier_waits) = (site.key.1, self.count_wait());
        if self.draft.lock().unrepeatable_sendings > 0 {
            return Err(misuse("a call that waits is entered again, so its tool must be contained or idempotent"));
        }
        let received = self.read_calls(|state| state.received_by(call).nth(earlier_waits).map(|it| it.outcome.clone()));
        if let Some(outcome) = received {
            return Ok(outcome);
        }
        let _room = match self.room_to_wait().await {
            Ok(room) => room,
            Err(refusal) => return Ok(WaitOutcome::Error(refusal).into()),
        };
        let awaited = match wanted {
            WaitFor::Question { question, options } => Awaited::Question { question, options },
            WaitFor::ClientTool { name, args } => {
                // Clients run a call of a given id only once.
                let id = if earlier_waits == 0 { site.id.clone() } else { CallId::generate() };
                Awaited::ClientTool(ToolCall::new(id, name, args))
            }
            WaitFor::Timer(until) => Awaited::Timer { until },
        };
        self.activation.append(Entry::Wait(self.activation.new_wait(Subject::Call { call, awaited }))).await;
        Err(RunError::Paused)
    }

    /// In a call of a tool whose effect is [`Callback`](crate::ToolEffect::Callback), where its result is to be posted.
    /// It is a secret, and the same each time that the call is sent.
    pub fn callback_url(&self) -> Option<String> {
        Some(format!("{}/callbacks/{}", self.agent().public_url.as_ref()?, self.open_callback()?.callback_token()?))
    }

    /// Room for one more wait, to be held until that is in the journal. Or else what to tell the model.
    pub(in crate::agent) async fn room_to_wait(&self) -> Result<MutexGuard<'_, ()>, String> {
        let execution = &self.activation.execution;
        let turn = execution.wait_turn.lock().await;
        let open = execution.journal.state().waits().count();
        if open >= MAX_OPEN_WAITS || open > 0 && open * execution.run.spec.weight() > MAX_REPEATED_BYTES {
            return Err(format!("This call did not run, because {open} others are waiting. Make it again after them."));
        }
        Ok(turn)
    }

    /// Gives how often this call has asked to wait before, since it was entered.
    fn count_wait(&self) -> usize {
        let mut draft = self.draft.lock();
        draft.waits += 1;
        draft.waits - 1
    }

    /// From now on the call may not wait, since it would not be sent again.
    pub(in crate::agent) fn note_unrepeatable_sending(&self) {
        self.draft.lock().unrepeatable_sendings += 1;
    }

    pub(in crate::agent) fn open_callback(&self) -> Option<Wait> {
        let call = self.call_index()?;
        self.read_calls(|state| state.waits.iter().find(|wait| wait.holds(call) && wait.callback().is_some()).cloned())
    }

    /// The secrets of all the thread's open callbacks.
    pub(super) fn callback_tokens(&self) -> Vec<String> {
        self.activation.execution.journal.state().waits().filter_map(|(_, wait)| wait.callback_token()).collect()
    }

    /// Whether the user has answered a question of this call's, so that its result has their words.
    pub(crate) fn has_users_answer(&self) -> bool {
        let is_answer = |received: &Received| received.kind == WaitKind::Question;
        self.call_index().is_some_and(|call| self.read_calls(|state| state.received_by(call).any(is_answer)))
    }

    /// The id of the latest message that has answered a question of this call's.
    pub(in crate::agent) fn id_of_users_answer(&self) -> Option<MessageId> {
        let id_of = |received: &Received| match &*received.outcome {
            WaitOutcome::Message(message) => Some(message.id.clone()),
            _ => None,
        };
        let call = self.call_index()?;
        self.read_calls(|state| state.received_by(call).filter_map(id_of).last())
    }

    /// What was posted to this call's callback, or that nothing was in time.
    pub(in crate::agent) fn callback_outcome(&self) -> Option<Arc<WaitOutcome>> {
        let call = self.call_index()?;
        self.read_calls(|state| Some(state.received_by(call).find(|it| it.kind == WaitKind::Callback)?.outcome.clone()))
    }

    /// Whether this call is entered again after a wait.
    pub(crate) fn has_waited(&self) -> bool {
        self.call_index().is_some_and(|call| self.read_calls(|state| state.received_by(call).next().is_some()))
    }
}
