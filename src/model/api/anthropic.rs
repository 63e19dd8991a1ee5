//! Anthropic Messages.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::{Str, TextOr, parse, text};
use crate::{
    base::Object,
    model::{
        CacheTtl, MediaKind,
        catalog::Known,
        conversation::{Part, Piece, Turn, is_blank, only_text},
        draft::Draft,
        failure::Failure,
        media::{Media, Source},
        remote::{Ask, Dialect, extend_path},
        schema::{self, Parameters},
    },
    thread::{Finish, Usage},
};

const LARGEST_IMAGE: usize = 5 << 20;
const LEAST_BUDGET: u64 = 1_024;

#[derive(Default)]
pub(in crate::model) struct Anthropic {
    /// The blocks that have started and not stopped, by the server's index.
    open: Vec<(Option<u64>, Open)>,
    counts: Counts,
    stop: Option<Finish>,
}

enum Open {
    Thinking {
        thinking: String,
        signature: String,
    },
    /// With its index in the draft, and the input that it started with.
    Call(usize, Option<Object>),
}

impl Dialect for Anthropic {
    const API: &'static str = "anthropic";
    const HEADERS: &'static [(&'static str, &'static str)] = &[("anthropic-version", "2023-06-01")];

    fn route(url: &mut Url, _: &str) {
        let has_version = url.path().trim_end_matches('/').ends_with("/v1");
        extend_path(url, if has_version { &["messages"] } else { &["v1", "messages"] });
    }

    fn takes(media: &Media) -> bool {
        media.kind == MediaKind::Pdf
            || media.is_common_image() && media.base64().is_none_or(|data| data.len() <= LARGEST_IMAGE)
    }

    fn body(ask: &Ask) -> impl Serialize {
        let Ask { request, conversation, info, options, .. } = ask;
        let tools = request.tools.iter().map(|tool| {
            Tool { name: tool.name(), description: tool.description(), input_schema: Parameters::of(tool) }.into()
        });
        let prompt =
            request.system.iter().map(|part| &*part.text).chain(conversation.preamble.iter().map(|text| &**text));
        let format = request.response_schema.as_deref().map(|schema| Format { schema: schema::for_anthropic(schema) });
        let effort = options.effort.as_deref();
        let mut body = Body {
            model: &info.name,
            max_tokens: info.max_output_tokens,
            tools: tools.collect(),
            system: prompt.map(|text| Block::Text { text }.into()).collect(),
            messages: messages(&conversation.turns),
            tool_choice: ask.forces_a_call().then_some(AnyTool {}),
            thinking: thinking(ask),
            output_config: (format.is_some() || effort.is_some()).then_some(OutputConfig { effort, format }),
            temperature: options.temperature,
            top_p: options.top_p,
            stream: true,
        };
        if let Some(ttl) = request.cache {
            let memory = request.system.iter().position(|part| part.memory);
            body.mark_breakpoints(memory.unwrap_or(request.system.len()), memory, ttl.into());
        }
        body.system.retain(|part| !matches!(part.item, Block::Text { text } if is_blank(text)));
        body
    }

    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Failure> {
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
                    "max_tokens" | "model_context_window_exceeded" => Some(Finish::Length),
                    "refusal" => Some(Finish::ContentFilter),
                    "schema_enforcement_failed" => return Err(Failure::transient("could not keep to the schema")),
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
}

impl Anthropic {
    fn start_block(&mut self, index: Option<u64>, block: Value, draft: &mut Draft) {
        let field = |name: &str| block[name].as_str().unwrap_or_default();
        match field("type") {
            "text" => draft.text(field("text").to_owned()),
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
            _ => {}
        }
    }

    fn extend_block(&mut self, index: Option<u64>, delta: EventDelta, draft: &mut Draft) {
        match self.open.iter_mut().find(|(open, _)| *open == index).map(|(_, block)| block) {
            Some(Open::Thinking { thinking, signature }) => {
                let more = delta.thinking.unwrap_or_default();
                thinking.push_str(&more);
                draft.reasoning(more);
                if let Some(newest) = delta.signature {
                    *signature = newest;
                }
            }
            Some(Open::Call(call, _)) => draft.arguments(*call, delta.partial_json.unwrap_or_default()),
            None => draft.text(delta.text.unwrap_or_default()),
        }
    }

    fn stop_block(&mut self, index: Option<u64>, draft: &mut Draft) {
        let Some(position) = self.open.iter().position(|(open, _)| *open == index) else { return };
        match self.open.remove(position).1 {
            Open::Thinking { thinking, signature } if !signature.is_empty() => {
                draft.keep(json!({ "type": "thinking", "thinking": thinking, "signature": signature }));
            }
            Open::Call(call, Some(input)) => draft.arguments_if_none(call, Value::from(input).to_string()),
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
        draft.usage = Some(Usage {
            input: known.input_tokens.unwrap_or(0).saturating_add(cache_read).saturating_add(cache_write),
            output: known.output_tokens.unwrap_or(0),
            cache_read,
            cache_write,
            reasoning: known.output_tokens_details.and_then(|details| details.thinking_tokens).unwrap_or(0),
        });
    }
}

fn thinking(ask: &Ask) -> Option<Thinking> {
    let budget_tokens = match (ask.options.thinking, ask.options.thinking_budget) {
        (None, None) => return None,
        (Some(false), _) => return Some(Thinking::Disabled),
        (_, Some(budget)) => budget.into(),
        (_, None) if Known::of(&ask.info.name).thinks_adaptively() => return Some(Thinking::Adaptive),
        (_, None) => ask.info.max_output_tokens.map_or(LEAST_BUDGET, |limit| LEAST_BUDGET.max(limit / 2)),
    };
    // With a budget, a turn that is under way must have begun with thinking.
    let since_user = ask.conversation.turns.rsplit(|turn| matches!(turn, Turn::User(_))).next().unwrap_or_default();
    let began_without = matches!(since_user.first(), Some(Turn::Reply(reply)) if !matches!(reply.pieces().first(), Some(Piece::Own(_))));
    (!began_without).then_some(Thinking::Enabled { budget_tokens })
}

fn messages<'a>(turns: &'a [Turn]) -> Vec<Entry<'a>> {
    let mut messages: Vec<Entry> = Vec::with_capacity(turns.len());
    for turn in turns {
        let (role, content): (_, Vec<Marked<Block>>) = match turn {
            Turn::User(parts) => ("user", parts.iter().map(|part| block(part).into()).collect()),
            Turn::Reply(reply) => {
                let blocks = reply.pieces().into_iter().map(|piece| match piece {
                    Piece::Text(text, _) => Block::Text { text },
                    Piece::Call(call, _) => Block::ToolUse { id: &call.id, name: &call.name, input: &call.stored.args },
                    Piece::Own(block) => Block::Own(block),
                });
                ("assistant", blocks.map(Marked::from).collect())
            }
            Turn::Results(results) => {
                let blocks = results.iter().map(|result| {
                    let blocks = || TextOr::Parts(result.parts.iter().map(block).collect());
                    let content = only_text(&result.parts).map_or_else(blocks, TextOr::Text);
                    Block::ToolResult { tool_use_id: &result.call.id, content, is_error: result.failed.then_some(true) }
                });
                ("user", blocks.map(Marked::from).collect())
            }
        };
        match messages.last_mut() {
            Some(last) if last.role == role => last.content.extend(content),
            _ => messages.push(Entry { role, content }),
        }
    }
    messages
}

fn block<'a>(part: &'a Part) -> Block<'a> {
    let media = match part {
        Part::Text(text) => return Block::Text { text },
        Part::Media(media) => media,
    };
    let source = match media.source {
        Source::Base64(data) => MediaSource::Base64 { media_type: media.mime, data },
        Source::Link(url) => MediaSource::Url { url },
    };
    if media.kind == MediaKind::Pdf { Block::Document { source } } else { Block::Image { source } }
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Marked<Tool<'a>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    system: Vec<Marked<Block<'a>>>,
    messages: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<AnyTool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<Thinking>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<OutputConfig<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    stream: bool,
}

impl Body<'_> {
    /// Marks the four places that the API allows: the ends of the tools, of the `fixed` parts of the
    /// prompt, of the memory and of the conversation.
    fn mark_breakpoints(&mut self, fixed: usize, memory: Option<usize>, mark: CacheControl) {
        for index in [fixed.checked_sub(1), memory].into_iter().flatten() {
            self.system[index].cache_control = Some(mark);
        }
        let last_tool = self.tools.last_mut().map(|tool| &mut tool.cache_control);
        let last_block = self.messages.last_mut().and_then(|last| Some(&mut last.content.last_mut()?.cache_control));
        for place in [last_tool, last_block].into_iter().flatten() {
            *place = Some(mark);
        }
    }
}

#[derive(Serialize)]
struct Marked<T> {
    #[serde(flatten)]
    item: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<CacheControl>,
}

impl<T> From<T> for Marked<T> {
    fn from(item: T) -> Self {
        Self { item, cache_control: None }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename = "ephemeral")]
pub(super) struct CacheControl {
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<CacheTtl>,
}

impl From<CacheTtl> for CacheControl {
    fn from(ttl: CacheTtl) -> Self {
        Self { ttl: (ttl != CacheTtl::default()).then_some(ttl) }
    }
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: Parameters<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "any")]
struct AnyTool {}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Thinking {
    Adaptive,
    Enabled { budget_tokens: u64 },
    Disabled,
}

#[derive(Serialize)]
struct OutputConfig<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Format>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct Format {
    schema: Value,
}

#[derive(Serialize)]
struct Entry<'a> {
    role: &'static str,
    content: Vec<Marked<Block<'a>>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: &'a str,
    },
    Image {
        source: MediaSource<'a>,
    },
    Document {
        source: MediaSource<'a>,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a Object,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: TextOr<'a, Block<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        is_error: Option<bool>,
    },
    #[serde(untagged)]
    Own(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum MediaSource<'a> {
    Base64 { media_type: &'a str, data: &'a str },
    Url { url: &'a str },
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
