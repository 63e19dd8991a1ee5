//! The adapters without a network: bytes in, bytes out. `tests/it` has them behind a real socket.

mod catalog;
mod errors;
mod providers;
mod requests;
mod schemas;
mod streams;

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use super::{
    api::{Anthropic, Chat, Gemini, Responses},
    checks::{from, read_chunks, remote, request},
    dialect::Dialect,
    failure::Failure,
    remote::Remote,
    *,
};
use crate::thread::{Answer, Content, Finish, Generation, Role, ToolCall, Usage, Withheld};

fn sse(events: &[Value]) -> String {
    let data = |event: &Value| event.as_str().map_or_else(|| event.to_string(), str::to_owned);
    events.iter().map(|event| format!("data: {}\n\n", data(event))).collect()
}

/// Reads a stream whole, a byte at a time, and cut in two at every offset. All must agree.
fn read_for<D: Dialect>(request: &ModelRequest, stream: &str) -> Result<(Message, Vec<Delta>), Failure> {
    static MADE_UP_ID: LazyLock<regex::Regex> = LazyLock::new(|| regex::Regex::new("call_[0-9a-f]{32}").unwrap());
    let comparable = |read: &Result<(Message, Vec<Delta>), Failure>| {
        let read = read.as_ref().map(|(reply, deltas)| (&reply.role, &reply.content, deltas));
        MADE_UP_ID.replace_all(&format!("{read:?}"), "").into_owned()
    };
    let bytes = stream.as_bytes();
    let whole = read_chunks::<D>(request, [bytes]);
    let expected = comparable(&whole);
    assert_eq!(comparable(&read_chunks::<D>(request, bytes.chunks(1))), expected, "a byte at a time");
    for offset in 0..bytes.len() {
        let halves = <[_; 2]>::from(bytes.split_at(offset));
        assert_eq!(comparable(&read_chunks::<D>(request, halves)), expected, "cut at {offset}");
    }
    whole
}

fn read<D: Dialect>(stream: &str) -> Result<(Message, Vec<Delta>), Failure> {
    read_for::<D>(&request(&remote::<D>("vllm:m", json!({})), &[Message::human("hi")]), stream)
}

fn call(id: &str, name: &str, args: Value) -> ToolCall {
    ToolCall::new(id.into(), name, from(args))
}

fn result(call: &ToolCall, content: Value) -> Message {
    Message::result(call, Answer::new(call.id.clone(), false), from(content))
}

/// One chunk of a Chat Completions stream.
fn chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }] })
}

/// Each API's way of thinking, saying `Voilà 🦀` and calling `add` twice.
mod samples {
    use super::*;

    pub fn chat() -> Vec<Value> {
        let start = |index, id| json!({ "index": index, "id": id, "function": { "name": "add", "arguments": "" } });
        let more = |index, text| json!({ "tool_calls": [{ "index": index, "function": { "arguments": text } }] });
        vec![
            chunk(json!({ "role": "assistant", "content": null }), None),
            chunk(json!({ "reasoning_content": "Let me " }), None),
            chunk(json!({ "reasoning_content": "see." }), None),
            chunk(json!({ "content": "Voilà " }), None),
            chunk(json!({ "content": "🦀" }), None),
            chunk(json!({ "tool_calls": [start(0, "c1"), start(1, "c2")] }), None),
            chunk(more(0, "{\"a\""), None),
            chunk(more(1, "{\"a\":2}"), None),
            chunk(more(0, ":1}"), None),
            chunk(json!({}), Some("tool_calls")),
            json!({ "choices": [], "usage": {
                "prompt_tokens": 100, "prompt_tokens_details": { "cached_tokens": 60 },
                "completion_tokens": 20, "completion_tokens_details": { "reasoning_tokens": 5 },
            } }),
            json!("[DONE]"),
        ]
    }

    pub fn anthropic() -> Vec<Value> {
        let start = |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
        let delta = |index, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
        let stop = |index| json!({ "type": "content_block_stop", "index": index });
        let counts = json!({
            "input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1,
        });
        vec![
            json!({ "type": "message_start", "message": { "usage": counts } }),
            json!({ "type": "ping" }),
            start(0, json!({ "type": "thinking", "thinking": "", "signature": "" })),
            delta(0, json!({ "type": "thinking_delta", "thinking": "Let me see." })),
            delta(0, json!({ "type": "signature_delta", "signature": "replaced" })),
            delta(0, json!({ "type": "signature_delta", "signature": "SIGNED" })),
            stop(0),
            start(1, json!({ "type": "text", "text": "" })),
            delta(1, json!({ "type": "text_delta", "text": "Voilà 🦀" })),
            delta(1, json!({ "type": "citations_delta", "citation": {} })),
            stop(1),
            start(2, json!({ "type": "tool_use", "id": "c1", "name": "add", "input": {} })),
            delta(2, json!({ "type": "input_json_delta", "partial_json": "{\"a\"" })),
            delta(2, json!({ "type": "input_json_delta", "partial_json": ":1}" })),
            stop(2),
            start(3, json!({ "type": "redacted_thinking", "data": "SEALED" })),
            stop(3),
            start(4, json!({ "type": "tool_use", "id": "c2", "name": "add" })),
            delta(4, json!({ "type": "input_json_delta", "partial_json": "{\"a\":2}" })),
            stop(4),
            json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": {
                "input_tokens": null, "output_tokens": 20, "output_tokens_details": { "thinking_tokens": 5 },
            } }),
            json!({ "type": "message_stop" }),
        ]
    }

    pub fn responses() -> Vec<Value> {
        let item = |stage, index, item| json!({ "type": format!("response.output_item.{stage}"), "output_index": index, "item": item });
        let thought = |content| json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": content, "status": null });
        let call = |id, args| json!({ "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": "add", "arguments": args });
        vec![
            json!({ "type": "response.created", "response": { "usage": null } }),
            item("added", 0, thought("SIG")),
            json!({ "type": "response.reasoning_summary_text.delta", "delta": "Let me see." }),
            item("done", 0, thought("SIGNED")),
            json!({ "type": "response.output_text.delta", "delta": "Voilà 🦀" }),
            item("done", 1, json!({ "type": "message", "phase": "commentary", "content": [{ "text": "Voilà 🦀" }] })),
            item("added", 2, call("c1", "")),
            json!({ "type": "response.function_call_arguments.delta", "item_id": "fc_c1", "delta": "{\"a\":1}" }),
            item("done", 2, call("c1", "{\"a\":1}")),
            item("done", 3, call("c2", "{\"a\":2}")),
            json!({ "type": "response.completed", "response": { "usage": {
                "input_tokens": 100, "input_tokens_details": { "cached_tokens": 60 },
                "output_tokens": 20, "output_tokens_details": { "reasoning_tokens": 5 },
            } } }),
        ]
    }

    pub fn gemini() -> Vec<Value> {
        let parts = |parts| json!({ "candidates": [{ "content": { "parts": parts } }], "usageMetadata": { "promptTokenCount": 1 } });
        vec![
            parts(json!([{ "text": "Let me see.", "thought": true }])),
            parts(json!([{ "text": "Voilà " }, { "text": "🦀" }])),
            parts(json!([
                { "functionCall": { "id": "c1", "name": "add", "args": { "a": 1 } }, "thoughtSignature": "SIGNED" },
                { "functionCall": { "id": "c2", "name": "add", "args": { "a": 2 } } },
            ])),
            json!({ "candidates": [{ "finishReason": "STOP" }], "usageMetadata": {
                "promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 15, "thoughtsTokenCount": 5,
            } }),
        ]
    }
}
