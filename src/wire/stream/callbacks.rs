//! The `events` mode: model calls, tool calls and custom events, as LangChain's callbacks report them.

use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    base::{CallKey, Object, RunId},
    thread::{Delta, Event, EventKind, Moment, ParentCall, ReplyTag, View},
    wire::{Message, ResponseMetadata, UsageMetadata, find_message},
};

/// How many callbacks one event can become.
pub(super) const MOST_CALLBACKS: i64 = 2;

pub(super) struct Callback<'a> {
    kind: &'static str,
    /// Of the model or the tool.
    name: &'a str,
    data: Value,
    /// A custom event has none.
    pub call: Option<Call<'a>>,
}

/// The model call or tool call that a callback is about.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub node: &'static str,
    pub key: CallKey,
    pub step: i64,
    pub caller: Option<&'a ParentCall>,
    pub reply: Option<&'a ReplyTag>,
}

impl<'a> Callback<'a> {
    pub fn all_of(event: &'a Event) -> Vec<Self> {
        match &event.kind {
            EventKind::Delta(tag, delta) => vec![Self::of_reply("on_chat_model_stream", tag, chunk(tag, delta))],
            EventKind::Moment(moment, state) => {
                state.view.as_ref().and_then(|view| Self::at(moment, view)).unwrap_or_default()
            }
            EventKind::Custom(data) => {
                vec![Self { kind: "on_custom_event", name: "custom", data: data.clone(), call: None }]
            }
            EventKind::Attempt(_) | EventKind::Retrying { .. } | EventKind::End(_) => Vec::new(),
        }
    }

    fn at(moment: &'a Moment, view: &'a View) -> Option<Vec<Self>> {
        let step = view.agent.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.step + 1);
        let call = |node, key: &CallKey, caller| Some(Call { node, key: *key, step, caller, reply: None });
        let open_call = |key: &CallKey| view.agent.open_call(key.1);
        Some(match moment {
            Moment::ModelStarted(key) => {
                vec![Self {
                    kind: "on_chat_model_start",
                    name: "model",
                    data: json!({}),
                    call: call("model", key, None),
                }]
            }
            Moment::Replied(tag) => {
                let reply = find_message(view, &tag.message)?;
                let generation = reply.generation()?;
                let mut last = chunk(tag, &Delta::Text(String::new()));
                last["chunk"]["response_metadata"] = json!(ResponseMetadata::from(generation));
                last["chunk"]["usage_metadata"] = json!(generation.usage.map(UsageMetadata::from));
                let output = json!({ "output": Message::from(reply) });
                vec![
                    Self::of_reply("on_chat_model_stream", tag, last),
                    Self::of_reply("on_chat_model_end", tag, output),
                ]
            }
            Moment::ToolStarted(key) => {
                let started = open_call(key)?;
                let data = json!({ "input": started.args });
                vec![Self { kind: "on_tool_start", name: &started.name, data, call: call("tools", key, None) }]
            }
            Moment::ToolFinished { key, caller, changed } => {
                let result = find_message(view, changed.messages.first()?)?;
                let data = json!({ "input": open_call(key).map(|call| &call.args), "output": Message::from(result) });
                let name = result.name.as_deref().unwrap_or_default();
                vec![Self { kind: "on_tool_end", name, data, call: call("tools", key, caller.as_ref()) }]
            }
            _ => return None,
        })
    }

    fn of_reply(kind: &'static str, tag: &'a ReplyTag, data: Value) -> Self {
        let call = Call { node: "model", key: tag.key, step: tag.step, caller: tag.caller.as_ref(), reply: Some(tag) };
        Self { kind, name: &tag.model, data, call: Some(call) }
    }

    /// All the callbacks of one call have the same `run_id`.
    pub fn frame(self, run: RunId, event: &Event, metadata: Object) -> Value {
        let id_of = |call: Call<'_>| Uuid::new_v5(&run.0, format!("{}|{}", event.namespace, call.key).as_bytes());
        let mut frame = json!({
            "event": self.kind,
            "name": self.name,
            "run_id": self.call.map_or(run.0, id_of),
            "parent_ids": Vec::from_iter(self.call.map(|_| run)),
            "tags": [],
        });
        frame["metadata"] = metadata.into();
        frame["data"] = self.data;
        frame
    }
}

fn chunk(tag: &ReplyTag, delta: &Delta) -> Value {
    let mut chunk = json!({
        "type": "AIMessageChunk", "id": tag.message, "content": "",
        "additional_kwargs": {}, "response_metadata": {}, "tool_call_chunks": [],
    });
    let call = |index, id, name, args| json!([{ "type": "tool_call_chunk", "index": index, "id": id, "name": name, "args": args }]);
    match delta {
        Delta::Text(text) => chunk["content"] = json!(text),
        Delta::Reasoning(text) => chunk["additional_kwargs"]["reasoning_content"] = json!(text),
        Delta::Call { index, id, name } => chunk["tool_call_chunks"] = call(index, Some(id), Some(name), ""),
        Delta::Arguments { index, text } => chunk["tool_call_chunks"] = call(index, None, None, text),
    }
    json!({ "chunk": chunk })
}
