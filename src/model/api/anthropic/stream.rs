//! The events of a response.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    base::Object,
    model::{
        api::{Str, parse, text},
        draft::{Draft, Pause},
        failure::Failure,
        server_tools::{call_block, citation, page, result_block},
    },
    thread::{Finish, Usage},
};

#[derive(Default)]
pub(in crate::model) struct Anthropic {
    /// The blocks that have started and not stopped, by the server's index.
    open: Vec<(Option<u64>, Open)>,
    counts: Counts,
    stop: Option<Finish>,
}

enum Open {
    /// With its citations.
    Text(Vec<Value>),
    Thinking {
        thinking: String,
        signature: String,
    },
    /// With its index in the draft, and the input that it started with.
    Call(usize, Option<Object>),
    /// A call of one of the provider's own tools: the block as it started, and its input so far.
    ServerCall(Value, String),
}

impl Anthropic {
    pub(super) fn read_event(&mut self, data: &str, draft: &mut Draft) -> Result<(), Failure> {
        let event: Event = parse(data)?;
        if let Some(error) = event.error {
            return Err(Failure::in_stream(&error));
        }
        let delta = event.delta.unwrap_or_default();
        match text(&event.kind) {
            "content_block_delta" => self.extend_block(event.index, delta, draft),
            "content_block_start" => self.start_block(event.index, event.content_block.unwrap_or_default(), draft),
            "content_block_stop" => self.stop_block(event.index, draft),
            "message_start" => self.count(event.message.and_then(|message| message.usage), draft),
            "message_delta" => {
                self.count(event.usage, draft);
                self.stop = match text(&delta.stop_reason) {
                    "" => self.stop,
                    "max_tokens" => Some(Finish::Length),
                    "refusal" => Some(Finish::ContentFilter),
                    "model_context_window_exceeded" => return Err(Failure::full_window()),
                    "schema_enforcement_failed" => return Err(Failure::fluke("could not keep to the schema")),
                    "pause_turn" => {
                        draft.pause = Some(Pause::Turn);
                        Some(Finish::Stop)
                    }
                    _ => Some(Finish::Stop),
                };
            }
            "message_stop" => {
                while let Some((index, _)) = self.open.first() {
                    self.stop_block(*index, draft);
                }
                (draft.finish, draft.closed) = (self.stop.or(Some(Finish::Stop)), true);
            }
            _ => {}
        }
        Ok(())
    }

    fn start_block(&mut self, index: Option<u64>, block: Value, draft: &mut Draft) {
        // A server that numbers no blocks may not stop them either.
        self.stop_block(index, draft);
        let field = |name: &str| block[name].as_str().unwrap_or_default();
        match field("type") {
            "text" => {
                let citations = block["citations"].as_array().cloned();
                // A citation is for its own block only.
                draft.seal_text(Object::new());
                draft.text(field("text").to_owned());
                self.open.push((index, Open::Text(citations.unwrap_or_default())));
            }
            "thinking" => {
                draft.reasoning(field("thinking").to_owned());
                let (thinking, signature) = (field("thinking").to_owned(), field("signature").to_owned());
                self.open.push((index, Open::Thinking { thinking, signature }));
            }
            "redacted_thinking" => draft.keep(block),
            "tool_use" => {
                let input = block["input"].as_object().filter(|input| !input.is_empty()).cloned();
                self.open.push((index, Open::Call(draft.call(Some(field("id")), field("name")), input)));
            }
            "server_tool_use" | "mcp_tool_use" => self.open.push((index, Open::ServerCall(block, String::new()))),
            kind if kind.ends_with("_tool_result") => {
                draft.show(shown_result(&block));
                draft.keep(block);
            }
            _ => {}
        }
    }

    fn extend_block(&mut self, index: Option<u64>, delta: EventDelta, draft: &mut Draft) {
        match self.open.iter_mut().find(|(open, _)| *open == index).map(|(_, block)| block) {
            Some(Open::Text(citations)) => {
                citations.extend(delta.citation.filter(|citation| citation.get("type").is_some()));
                draft.text(delta.text.unwrap_or_default());
            }
            Some(Open::Thinking { thinking, signature }) => {
                let more = delta.thinking.unwrap_or_default();
                thinking.push_str(&more);
                draft.reasoning(more);
                if let Some(newest) = delta.signature {
                    *signature = newest;
                }
            }
            Some(Open::Call(call, _)) => draft.arguments(*call, delta.partial_json.unwrap_or_default()),
            Some(Open::ServerCall(_, input)) => input.push_str(&delta.partial_json.unwrap_or_default()),
            None => draft.text(delta.text.unwrap_or_default()),
        }
    }

    fn stop_block(&mut self, index: Option<u64>, draft: &mut Draft) {
        let Some(position) = self.open.iter().position(|(open, _)| *open == index) else { return };
        match self.open.remove(position).1 {
            Open::Text(mut citations) if !citations.is_empty() => {
                // A request's citations do not have this field.
                for cited in citations.iter_mut().filter_map(Value::as_object_mut) {
                    cited.shift_remove("file_id");
                }
                draft.cite(citations.iter().map(citation));
                draft.seal_text(Object::from_iter([("citations".to_owned(), citations.into())]));
            }
            Open::Thinking { thinking, signature } if !signature.is_empty() => {
                draft.keep(json!({ "type": "thinking", "thinking": thinking, "signature": signature }));
            }
            Open::Call(call, Some(input)) => draft.arguments_if_none(call, Value::from(input).to_string()),
            Open::ServerCall(mut block, input) => {
                if let Ok(input) = serde_json::from_str::<Object>(&input) {
                    block["input"] = input.into();
                }
                draft.show(call_block(&block["id"], block["name"].as_str().unwrap_or_default(), &block["input"]));
                draft.keep(block);
            }
            _ => {}
        }
    }

    /// Counts are running totals, and an event may leave out those that have not changed.
    fn count(&mut self, newer: Option<Box<Counts>>, draft: &mut Draft) {
        let (Some(newer), known) = (newer, &mut self.counts) else { return };
        known.input_tokens = newer.input_tokens.or(known.input_tokens);
        known.output_tokens = newer.output_tokens.or(known.output_tokens);
        known.cache_read_input_tokens = newer.cache_read_input_tokens.or(known.cache_read_input_tokens);
        known.cache_creation_input_tokens = newer.cache_creation_input_tokens.or(known.cache_creation_input_tokens);
        known.output_tokens_details = newer.output_tokens_details.or(known.output_tokens_details);
        let cache_read = known.cache_read_input_tokens.unwrap_or(0);
        let cache_write = known.cache_creation_input_tokens.unwrap_or(0);
        draft.count(Usage {
            input: known.input_tokens.unwrap_or(0).saturating_add(cache_read).saturating_add(cache_write),
            output: known.output_tokens.unwrap_or(0),
            cache_read,
            cache_write,
            reasoning: known.output_tokens_details.and_then(|details| details.thinking_tokens).unwrap_or(0),
        });
    }
}

/// A server tool's result for clients: the pages that it names, without their sealed or whole content.
fn shown_result(block: &Value) -> Value {
    let content = &block["content"];
    let output = match content {
        Value::Array(found) if block["type"] == "web_search_tool_result" => found.iter().map(page).collect(),
        fetched if fetched["type"] == "web_fetch_result" => json!([page(fetched)]),
        other => other.clone(),
    };
    result_block(&block["tool_use_id"], content.get("error_code").is_some() || block["is_error"] == true, output)
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Str<'a>>,
    index: Option<u64>,
    delta: Option<EventDelta<'a>>,
    content_block: Option<Value>,
    message: Option<Opening>,
    usage: Option<Box<Counts>>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct EventDelta<'a> {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
    citation: Option<Value>,
    #[serde(borrow)]
    stop_reason: Option<Str<'a>>,
}

#[derive(Deserialize)]
struct Opening {
    usage: Option<Box<Counts>>,
}

#[derive(Default, Deserialize)]
struct Counts {
    /// Only those that were neither read from the cache nor written to it.
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}
