//! A reply that is being written, as the `messages-tuple` and `messages` modes show it.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{partial::parse_unfinished, write_json};
use crate::{
    base::{CallId, Object},
    thread::{self, Content, Delta, Generation, ReplyTag, Role, ToolCall},
    wire::{ResponseMetadata, UsageMetadata},
};

/// The text that all chunks of one reply share, so that a token costs two copies and one string.
pub(super) struct Chunks {
    pub tag: Arc<ReplyTag>,
    pub metadata: Box<RawValue>,
    /// The name of its events in the `messages-tuple` mode.
    pub event: String,
    head: Vec<u8>,
    tail: Vec<u8>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "tool_call_chunk")]
struct CallChunk<'a> {
    index: usize,
    id: Option<&'a str>,
    name: Option<&'a str>,
    args: &'a str,
}

impl Chunks {
    pub fn new(tag: Arc<ReplyTag>, event: String, metadata: Box<RawValue>) -> Self {
        let mut head = br#"[{"type":"AIMessageChunk","id":"#.to_vec();
        write_json(&mut head, &tag.message);
        head.extend_from_slice(br#","name":null,"tool_calls":[],"invalid_tool_calls":[],"content":"#);
        let tail = format!(r#","response_metadata":{{}},"usage_metadata":null,"chunk_position":null}},{metadata}]"#);
        Self { tag, metadata, event, head, tail: tail.into() }
    }

    pub fn write(&self, delta: &Delta, out: &mut Vec<u8>) {
        match delta {
            Delta::Text(text) => self.begin(text, None, &[], out),
            Delta::Reasoning(text) => self.begin("", Some(text), &[], out),
            Delta::Call { index, id, name } => {
                self.begin("", None, &[CallChunk { index: *index, id: Some(id), name: Some(name), args: "" }], out);
            }
            Delta::Arguments { index, text } => {
                self.begin("", None, &[CallChunk { index: *index, id: None, name: None, args: text }], out);
            }
        }
        out.extend_from_slice(&self.tail);
    }

    /// The chunk that ends a reply whose pieces have been sent.
    pub fn write_last(&self, reply: &thread::Message, out: &mut Vec<u8>) {
        match blocks_beside_text(reply) {
            none if none.is_empty() => self.begin("", None, &[], out),
            blocks => self.begin(&blocks, None, &[], out),
        }
        self.finish(reply, out);
    }

    /// The only chunk of a reply whose pieces have not been sent.
    pub fn write_whole(&self, reply: &thread::Message, out: &mut Vec<u8>) {
        let arguments: Vec<_> = reply.calls().iter().map(arguments_text).collect();
        let calls: Vec<_> = (reply.calls().iter().zip(&arguments).enumerate())
            .map(|(index, (call, args))| CallChunk { index, id: Some(&call.id), name: Some(&call.name), args })
            .collect();
        self.begin(&reply.content, None, &calls, out);
        self.finish(reply, out);
    }

    fn begin(
        &self,
        content: &(impl Serialize + ?Sized),
        reasoning: Option<&str>,
        calls: &[CallChunk<'_>],
        out: &mut Vec<u8>,
    ) {
        out.extend_from_slice(&self.head);
        write_json(out, content);
        out.extend_from_slice(br#","additional_kwargs":{"#);
        if let Some(reasoning) = reasoning {
            out.extend_from_slice(br#""reasoning_content":"#);
            write_json(out, reasoning);
        }
        out.extend_from_slice(br#"},"tool_call_chunks":"#);
        write_json(out, calls);
    }

    fn finish(&self, reply: &thread::Message, out: &mut Vec<u8>) {
        let generation = reply.generation();
        out.extend_from_slice(br#","response_metadata":"#);
        write_json(out, &generation.map(ResponseMetadata::from).unwrap_or_default());
        out.extend_from_slice(br#","usage_metadata":"#);
        write_json(out, &generation.and_then(|generation| generation.usage).map(UsageMetadata::from));
        out.extend_from_slice(br#","chunk_position":"last"},"#);
        out.extend_from_slice(self.metadata.get().as_bytes());
        out.push(b']');
    }
}

/// What a reply's content has that no piece of it had: what server tools did, and the sources of its text.
pub(super) fn blocks_beside_text(reply: &thread::Message) -> Vec<Value> {
    let Content::Blocks(blocks) = &reply.content else { return Vec::new() };
    let annotations: Vec<_> = blocks.iter().filter_map(|block| block["annotations"].as_array()).flatten().collect();
    let sources = (!annotations.is_empty()).then(|| json!({ "type": "text", "text": "", "annotations": annotations }));
    reply.content.media().cloned().chain(sources).collect()
}

pub(in crate::wire) fn arguments_text(call: &ToolCall) -> String {
    match &call.malformed {
        Some(malformed) => malformed.text.clone(),
        None => serde_json::to_string(&call.args).unwrap_or_default(),
    }
}

/// The pieces of a reply, added up.
#[derive(Default)]
pub(in crate::wire) struct Draft {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<DraftCall>,
}

pub(in crate::wire) struct DraftCall {
    pub index: usize,
    pub id: CallId,
    pub name: String,
    pub arguments: String,
}

impl Draft {
    pub fn add(&mut self, delta: &Delta) {
        match delta {
            Delta::Text(text) => self.text.push_str(text),
            Delta::Reasoning(text) => self.reasoning.push_str(text),
            Delta::Call { index, id, name } => {
                self.calls.push(DraftCall {
                    index: *index,
                    id: id.clone(),
                    name: name.clone(),
                    arguments: String::new(),
                });
            }
            Delta::Arguments { index, text } => {
                if let Some(call) = self.calls.iter_mut().rfind(|call| call.index == *index) {
                    call.arguments.push_str(text);
                }
            }
        }
    }

    pub fn message(&self, tag: &ReplyTag) -> thread::Message {
        let call = |call: &DraftCall| {
            ToolCall::new(call.id.clone(), &call.name, parse_unfinished(&call.arguments).unwrap_or_default())
        };
        let reasoning =
            (!self.reasoning.is_empty()).then(|| ("reasoning_content".into(), self.reasoning.clone().into()));
        thread::Message {
            id: tag.message.clone(),
            role: Role::Ai(Generation { calls: self.calls.iter().map(call).collect(), ..Generation::default() }),
            content: Content::Text(self.text.clone()),
            name: None,
            extra: Object::from_iter(reasoning),
            run_prompt: None,
        }
    }
}
