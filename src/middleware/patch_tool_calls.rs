//! Answers the calls that new input has left without a result.

use async_trait::async_trait;

use crate::{
    agent::{Flow, Hook, Middleware, RunError, Runtime},
    thread::{Abandoned, AgentState, Message, MessageChange, ToolCall, Update, unanswered_calls},
};

pub(crate) struct PatchToolCalls;

#[async_trait]
impl Middleware for PatchToolCalls {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeAgent]
    }

    async fn before_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        runtime.update(Update { messages: runtime.read(repairs), ..Update::default() });
        Ok(Flow::Continue)
    }
}

/// Each result goes after that of the nearest earlier call, so the later ones are inserted first.
fn repairs(state: &AgentState) -> Vec<MessageChange> {
    let insertions = unanswered_calls(&state.messages).map(|(reply, call)| {
        let earlier: Vec<_> = reply.calls().iter().take_while(|other| other.id != call.id).map(|c| &c.id).collect();
        let following = state.messages[state.position(&reply.id).map_or(0, |at| at + 1)..].iter();
        let results = following.take_while(|message| message.answer().is_some_and(|a| earlier.contains(&&a.call)));
        let anchor = results.last().map_or(&reply.id, |result| &result.id);
        MessageChange::InsertAfter(anchor.clone(), Message::failure(call, cause(state, call)).into())
    });
    insertions.collect::<Vec<_>>().into_iter().rev().collect()
}

fn cause(state: &AgentState, call: &ToolCall) -> &'static str {
    match state.abandoned.iter().rfind(|(id, _)| *id == call.id).map(|(_, fate)| fate) {
        Some(Abandoned::AwaitingApproval) => {
            "This call did not run: it was waiting for approval when a new message came, and was dropped."
        }
        Some(Abandoned::NotStarted) => "This call did not run: the work was stopped before its turn came.",
        Some(Abandoned::UnderWay) => {
            "This call did not finish: the work was stopped while it was under way. No result is known. It may \
             have had its effect, so check before you repeat it."
        }
        None => "This call did not finish, and no result is known. Check whether it ran before you repeat it.",
    }
}
