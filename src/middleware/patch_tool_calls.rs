//! Answers the calls that new input has left without a result.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;

use crate::{
    agent::{Flow, Hook, Middleware, RunError, Runtime},
    thread::{Abandoned, AgentState, Message, MessageChange, Update, unanswered_calls},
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
    let fates: HashMap<_, _> = state.abandoned.iter().map(|(call, fate)| (call, fate)).collect();
    let unanswered: Vec<_> = unanswered_calls(&state.messages).collect();
    let mut insertions = Vec::new();
    for of_reply in unanswered.chunk_by(|(one, _), (other, _)| one.id == other.id) {
        let (reply, _) = of_reply[0];
        let places: HashMap<_, _> = reply.calls().iter().enumerate().rev().map(|(at, call)| (&call.id, at)).collect();
        let mut following = state.messages[state.position(&reply.id).map_or(0, |at| at + 1)..].iter().peekable();
        let mut anchor = &reply.id;
        for (_, call) in of_reply {
            let is_earlier = |message: &&Arc<Message>| {
                let place = message.answer().and_then(|answer| places.get(&answer.call));
                place.is_some() && place < places.get(&call.id)
            };
            while let Some(result) = following.next_if(is_earlier) {
                anchor = &result.id;
            }
            let result = Message::failure(call, cause(fates.get(&call.id).copied()));
            insertions.push(MessageChange::InsertAfter(anchor.clone(), result.into()));
        }
    }
    insertions.reverse();
    insertions
}

fn cause(fate: Option<&Abandoned>) -> &'static str {
    match fate {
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
