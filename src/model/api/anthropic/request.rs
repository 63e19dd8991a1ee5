//! The body of a request.

use std::{borrow::Cow, collections::HashSet};

use serde::Serialize;
use serde_json::{Value, value::RawValue};

use super::thinking::{self, Thinking};
use crate::{
    base::Object,
    model::{
        CacheTtl, Cloud, MediaKind,
        api::TextOr,
        conversation::{Part, Piece, Turn, is_blank, only_text},
        dialect::{Ask, Offered},
        media::Source,
        schema,
    },
};

pub(super) fn body<'a>(ask: &'a Ask) -> Body<'a> {
    let Ask { request, conversation, info, options, endpoint, .. } = ask;
    let tools = request.tools.iter().map(|tool| Tool {
        name: tool.name(),
        description: tool.description(),
        input_schema: ask.parameters(tool),
    });
    let wanted = request.response_schema.as_deref();
    let format = wanted.and_then(schema::for_anthropic).map(|schema| Format { schema });
    // A schema that the API cannot enforce is asked for in words.
    let format_in_words = wanted.filter(|_| format.is_none()).map(|schema| {
        format!("Give your final answer as JSON that fits this schema, and nothing else:\n{schema}").into()
    });
    let prompt = request.system.iter().map(|part| &*part.text).chain(conversation.preamble.iter().map(|text| &**text));
    let (thinking, effort) = thinking::settings(ask);
    // These two clouds have the model in the URL, and the version in the body.
    let anthropic_version = match endpoint.cloud {
        Some(Cloud::Aws) => Some("bedrock-2023-05-31"),
        Some(Cloud::Google) => Some("vertex-2023-10-16"),
        Some(Cloud::Azure) | None => None,
    };
    let mut body = Body {
        model: anthropic_version.is_none().then_some(&info.name),
        anthropic_version,
        max_tokens: info.max_output_tokens,
        tools: ask.offered(tools).map(Marked::from).collect(),
        system: prompt.map(Cow::from).chain(format_in_words).map(|text| Block::text(text).into()).collect(),
        messages: messages(&conversation.turns),
        tool_choice: ask.forces_a_call().then_some(AnyTool {}),
        thinking,
        output_config: (format.is_some() || effort.is_some()).then_some(OutputConfig { effort, format }),
        temperature: options.temperature,
        top_p: options.top_p,
        stream: (endpoint.cloud != Some(Cloud::Aws)).then_some(true),
    };
    if let Some(ttl) = request.cache {
        let memory = request.system.iter().position(|part| part.memory);
        body.mark_breakpoints(memory.unwrap_or(request.system.len()), memory, ttl.into());
    }
    body.system.retain(|part| !matches!(&part.item, Block::Text { text, .. } if is_blank(text)));
    body
}

fn messages<'a>(turns: &'a [Turn]) -> Vec<Entry<'a>> {
    let mut messages: Vec<Entry> = Vec::with_capacity(turns.len());
    let unanswered = unanswered_server_calls(turns);
    for turn in turns {
        let (role, content): (_, Vec<Marked<Block>>) = match turn {
            Turn::User(parts) => ("user", parts.iter().map(|part| block(part).into()).collect()),
            Turn::Reply(reply) => {
                let is_unanswered =
                    |piece: &Piece| matches!(piece, Piece::Own(block) if unanswered.contains(&block["id"]));
                let blocks =
                    reply.pieces().into_iter().filter(|piece| !is_unanswered(piece)).map(|piece| match piece {
                        Piece::Text(text, tags) => Block::Text { text: text.into(), tags },
                        Piece::Call(call, _) => Block::ToolUse { id: &call.id, name: &call.name, input: &call.args },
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
            _ if content.is_empty() => {}
            _ => messages.push(Entry { role, content }),
        }
    }
    messages
}

/// The ids of the calls of server tools whose turn ended before they had a result. The API refuses such a call.
fn unanswered_server_calls<'a>(turns: &'a [Turn]) -> HashSet<&'a Value> {
    let ended = &turns[..turns.iter().rposition(|turn| matches!(turn, Turn::User(_))).unwrap_or(0)];
    let mut unanswered = HashSet::new();
    for turn in ended {
        let Turn::Reply(reply) = turn else { continue };
        for block in reply.own_blocks() {
            unanswered.extend(block.get("id"));
            unanswered.remove(&block["tool_use_id"]);
        }
    }
    unanswered
}

fn block<'a>(part: &'a Part) -> Block<'a> {
    let media = match part {
        Part::Text(text) => return Block::text(text.as_ref().into()),
        Part::Media(media) => media,
    };
    let source = match media.source {
        Source::Base64(data) => MediaSource::Base64 { media_type: media.mime, data },
        Source::Link(url) => MediaSource::Url { url },
    };
    if media.kind == MediaKind::Pdf { Block::Document { source } } else { Block::Image { source } }
}

#[derive(Serialize)]
pub(super) struct Body<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    anthropic_version: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Marked<Offered<'a, Tool<'a>>>>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<bool>,
}

impl Body<'_> {
    /// Marks the four places that the API allows: the ends of the tools, of the `fixed` parts of the
    /// prompt, of the memory and of the conversation.
    fn mark_breakpoints(&mut self, fixed: usize, memory: Option<usize>, mark: CacheControl) {
        for index in [fixed.checked_sub(1), memory].into_iter().flatten() {
            self.system[index].cache_control = Some(mark);
        }
        let last_tool = self.tools.last_mut().map(|tool| &mut tool.cache_control);
        let last_said = self.messages.iter_mut().rfind(|entry| entry.role == "user");
        let last_block = last_said.and_then(|last| Some(&mut last.content.last_mut()?.cache_control));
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
pub(in crate::model::api) struct CacheControl {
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
    input_schema: &'a RawValue,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "any")]
struct AnyTool {}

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
        text: Cow<'a, str>,
        /// Its citations.
        #[serde(flatten)]
        tags: Option<&'a Object>,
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

impl<'a> Block<'a> {
    fn text(text: Cow<'a, str>) -> Self {
        Self::Text { text, tags: None }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum MediaSource<'a> {
    Base64 { media_type: &'a str, data: &'a str },
    Url { url: &'a str },
}
