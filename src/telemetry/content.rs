//! Messages in the JSON form that OpenTelemetry's conventions give them. Media is left out.

use serde_json::{Value, json};

use crate::{
    model::PromptPart,
    thread::{Finish, Message, Role},
};

/// Spans wait in a queue, and collectors refuse large batches.
const MAX_BYTES: usize = 64 << 10;
/// Of one text in a list of messages, so that the list usually stays whole JSON.
const MAX_PART_BYTES: usize = MAX_BYTES / 4;

pub(super) fn clipped(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_BYTES));
    text.shrink_to_fit();
    text
}

pub(super) fn instructions(system: &[PromptPart]) -> String {
    Value::from_iter(system.iter().map(|part| text_part(&part.text))).to_string()
}

/// The newest of them that fit, and at least one.
pub(super) fn messages<'a>(all: impl DoubleEndedIterator<Item = &'a Message>) -> String {
    let (mut kept, mut bytes) = (Vec::new(), "[]".len());
    for json in all.rev().map(|given| message(given).to_string()) {
        bytes += json.len() + ",".len();
        if bytes > MAX_BYTES && !kept.is_empty() {
            break;
        }
        kept.push(json);
    }
    kept.reverse();
    format!("[{}]", kept.join(","))
}

fn message(message: &Message) -> Value {
    let text = message.text();
    let said = (!text.is_empty()).then(|| text_part(&text));
    match &message.role {
        Role::Human => json!({ "role": "user", "parts": said.as_slice() }),
        Role::System => json!({ "role": "system", "parts": said.as_slice() }),
        Role::Tool(answer) => {
            let part = json!({ "type": "tool_call_response", "id": answer.call, "response": start_of(&text) });
            json!({ "role": "tool", "parts": [part] })
        }
        Role::Ai(generation) => {
            let calls = (generation.calls.iter())
                .map(|call| json!({ "type": "tool_call", "id": call.id, "name": call.name, "arguments": call.args }));
            let parts = Value::from_iter(said.into_iter().chain(calls));
            json!({ "role": "assistant", "parts": parts, "finish_reason": generation.finish.map(finish_reason) })
        }
    }
}

fn text_part(text: &str) -> Value {
    json!({ "type": "text", "content": start_of(text) })
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_PART_BYTES)]
}

pub(super) fn finish_reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "stop",
        Finish::ToolCalls => "tool_call",
        Finish::Length => "length",
        Finish::ContentFilter => "content_filter",
        Finish::Cancelled => "cancelled",
    }
}
