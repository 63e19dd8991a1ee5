//! Answers the calls that new input has left without a result.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;

use crate::{
    agent::{Flow, Hook, Middleware, RunError, Runtime},
    thread::{AgentState, Message, MessageChange, Update, unanswered_calls},
};

const FATE_UNKNOWN: &str =
    "This call did not finish, and no result is known. Check whether it ran before you repeat it.";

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
            let result = Message::failure(call, fates.get(&call.id).map_or(FATE_UNKNOWN, |fate| fate.cause()));
            insertions.push(MessageChange::InsertAfter(anchor.clone(), result.into()));
        }
    }
    insertions.reverse();
    insertions
}
