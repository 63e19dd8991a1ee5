//! Providers refuse a history in which a call lacks its result, or a result its call.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Message, ToolCall};

/// Each reply's calls that have no result before the next reply.
pub(crate) fn unanswered_calls(messages: &[Arc<Message>]) -> impl Iterator<Item = (&Message, &ToolCall)> {
    turns(messages).flat_map(|turn| {
        let answered: HashSet<_> = turn.iter().filter_map(|message| Some(&message.answer()?.call)).collect();
        turn[0].calls().iter().filter(move |call| !answered.contains(&call.id)).map(|call| (&*turn[0], call))
    })
}

/// The same conversation with every reply followed at once by one result for each call, in order.
/// Results that answer nothing are left out, and missing ones are made up as errors.
pub(crate) fn paired(messages: Vec<Arc<Message>>) -> Vec<Arc<Message>> {
    if turns(&messages).all(is_paired) {
        return messages;
    }
    let mut sound = Vec::with_capacity(messages.len());
    for turn in turns(&messages) {
        let results: HashMap<_, _> = turn.iter().filter_map(|m| Some((&m.answer()?.call, m))).collect();
        let mut others = turn.iter().filter(|message| message.answer().is_none()).cloned();
        sound.extend(others.next());
        sound.extend(turn[0].calls().iter().map(|call| match results.get(&call.id) {
            Some(&result) => result.clone(),
            None => Message::failure(call, "This call has no result.").into(),
        }));
        sound.extend(others);
    }
    sound
}

/// Cuts a conversation before each reply.
fn turns(messages: &[Arc<Message>]) -> impl Iterator<Item = &[Arc<Message>]> {
    messages.chunk_by(|_, later| later.generation().is_none())
}

fn is_paired(turn: &[Arc<Message>]) -> bool {
    let mut due = turn[0].calls().iter().map(|call| &call.id);
    let after_reply = &turn[usize::from(turn[0].generation().is_some())..];
    after_reply.iter().all(|message| message.answer().map(|answer| &answer.call) == due.next()) && due.next().is_none()
}
