//! What a LangGraph parent means when it resumes a `RemoteGraph` that stands for one of our agents.
//!
//! It sends no `command`. It runs its node again, which sends the same input with a mark in the config and any answers
//! beside it. Taken as new input, that would abandon the very approval that it decides. But a node has the mark also when
//! the parent had paused for a reason of its own, so the thread has to say which it is.

use serde_json::Value;

use super::{Catalog, Result, ServiceError, error::if_found};
use crate::{
    base::{ThreadId, WaitId},
    domain::{Answers, RequestedWork, Scope, StateInput},
    thread::{AgentState, Role},
};

/// How many of a parent's answers are looked for among the waits that are over.
const MOST_ANSWERS: usize = 100;

impl Catalog {
    /// The work of a run that a resuming parent asks for with this input. It decides nothing itself: answers go on as
    /// those of `command.resume` do, through the same checks.
    pub(super) async fn work_for_parent(
        &self,
        scope: &Scope,
        thread: ThreadId,
        input: StateInput,
        answers: Answers,
    ) -> Result<RequestedWork> {
        let Some(row) = if_found(self.store.thread(scope, thread).await)? else {
            return Ok(RequestedWork::Input(input));
        };
        let pending = self.store.pending_waits(scope, thread).await?;
        if pending.iter().any(|(record, _)| answers.by_key.contains_key(&*record.wait.id)) {
            return Ok(RequestedWork::Resume(answers, StateInput::default()));
        }
        let interrupts: Vec<_> = pending.iter().map(|(record, _)| record).filter(|record| !record.kept).collect();
        let state = self.state(&row).await?;
        let named: Vec<_> = answers.by_key.keys().take(MOST_ANSWERS).map(|id| WaitId::from(id.clone())).collect();
        let has_waited = !interrupts.is_empty() || self.store.has_any_wait(row.key, &named).await?;
        let is_sent_again =
            has_last_message(state.main(), &input) || has_waited && has_same_last_words(state.main(), &input);
        if !is_sent_again {
            return Ok(RequestedWork::Input(input));
        }
        let answerable = interrupts.iter().find(|record| !record.wait.kind().is_unattended());
        match answerable {
            // An answer without an id never leaves the parent, so asking again would go round for ever.
            Some(record) if answers.whole.value == Value::Null => Err(ServiceError::invalid(format!(
                "the parent graph resumed, but no answer came with it; RemoteGraph passes one on only under its \
                 interrupt's id, so resume the parent with Command(resume={{ID: ANSWER}}) and the id that it \
                 showed. The interrupt that is open now is `{}`",
                record.wait.id
            ))),
            // The parent gets the interrupts that are still open, or the result if they were resolved elsewhere.
            _ => Ok(RequestedWork::Continue(StateInput::default())),
        }
    }
}

fn has_last_message(conversation: &AgentState, input: &StateInput) -> bool {
    let last = input.put_messages().next_back();
    last.is_some_and(|sent| conversation.messages.iter().any(|ours| ours.id == sent.id))
}

/// If a parent's messages have no ids, only their words can say that they were sent before.
fn has_same_last_words(conversation: &AgentState, input: &StateInput) -> bool {
    let ours = conversation.messages.iter().rfind(|message| message.role == Role::Human);
    let sent = input.put_messages().rfind(|message| message.role == Role::Human);
    ours.zip(sent).is_some_and(|(ours, sent)| ours.content == sent.content)
}
