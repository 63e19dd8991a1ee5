//! OpenAI Chat Completions, and the many servers that copy it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use url::Url;

use super::{OpenaiUsage, Str, TextOr, as_json_text, parse, text};
use crate::{
    base::Object,
    model::{
        Cloud, MaxTokensField, MediaKind,
        conversation::{CallResult, Part, Piece, Reply, Turn, only_text, text_of},
        dialect::{Ask, Dialect, Offered, extend_path},
        draft::Draft,
        endpoint::Vendor,
        failure::Failure,
        media::Media,
        schema::OpenaiFormat,
        server_tools::citation,
    },
    thread::Finish,
};

#[derive(Default)]
pub(in crate::model) struct Chat {
    /// For each call of the draft, the `index` and `id` that the server gave it.
    calls: Vec<(Option<i64>, String)>,
    /// A call whose name is held back, since more of it may follow, and that name so far.
    partial_name: Option<(usize, String)>,
    /// The name that reasoning came under, and its text.
    reasoning: Option<(&'static str, String)>,
    /// OpenRouter's signed reasoning.
    details: Vec<Value>,
    citations: Vec<Value>,
    has_refused: bool,
}

impl Dialect for Chat {
    const API: &'static str = "openai-chat";

    fn route(url: &mut Url, _: &str, _: Option<Cloud>) {
        extend_path(url, &["chat", "completions"]);
    }

    fn takes(media: &Media) -> bool {
        let is_file = media.kind == MediaKind::Pdf || audio_format(media).is_some();
        media.is_common_image() || is_file && media.base64().is_some()
    }

    fn body(ask: &Ask) -> impl Serialize {
        let Ask { request, conversation, info, facts, options, endpoint, .. } = ask;
        let mut messages = Vec::with_capacity(request.messages.len() + 1);
        messages.extend(conversation.system(request).map(|content| Entry::System { content }));
        for turn in &conversation.turns {
            match turn {
                Turn::User(parts) => messages.push(user(parts)),
                Turn::Reply(reply) => messages.push(assistant(reply, endpoint.vendor)),
                Turn::Results(results) => add_results(results, &mut messages),
            }
        }
        let tools = request.tools.iter().map(|tool| Tool {
            function: Function { name: tool.name(), description: tool.description(), parameters: ask.parameters(tool) },
        });
        let limit_named = |field| info.max_output_tokens.filter(|_| endpoint.max_tokens_field == field);
        let is_routed_claude = endpoint.vendor == Vendor::OpenRouter && facts.is_claude;
        Body {
            model: &info.name,
            messages,
            tools: ask.offered(tools).collect(),
            tool_choice: ask.forces_a_call().then_some("required"),
            response_format: (request.response_schema.as_deref())
                .map(|schema| ResponseFormat { json_schema: OpenaiFormat::new(schema) }),
            max_tokens: limit_named(MaxTokensField::MaxTokens),
            max_completion_tokens: limit_named(MaxTokensField::MaxCompletionTokens),
            temperature: options.temperature,
            top_p: options.top_p,
            reasoning_effort: options.effort.as_deref(),
            cache_control: request.cache.filter(|_| is_routed_claude).map(Into::into),
            stream: true,
            stream_options: StreamOptions { include_usage: true },
        }
    }

    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Failure> {
        if data == "[DONE]" {
            draft.closed = true;
            draft.finish.get_or_insert(Finish::Stop);
            return Ok(());
        }
        let chunk: Chunk = parse(data)?;
        let choice = chunk.choices.into_iter().flatten().next().unwrap_or_default();
        if let Some(usage) = chunk.usage.or(choice.usage) {
            draft.count((*usage).into());
        }
        if let Some(error) = chunk.error.or(choice.error) {
            return Err(Failure::in_stream(&error));
        }
        if let Some(delta) = choice.delta {
            self.read_delta(delta, draft)?;
        }
        draft.finish = match text(&choice.finish_reason) {
            "" => draft.finish,
            "length" | "max_tokens" => Some(Finish::Length),
            "model_length" | "model_context_window_exceeded" => return Err(Failure::full_window()),
            "content_filter" | "refusal" | "sensitive" => Some(Finish::ContentFilter),
            reason @ ("error" | "abort" | "insufficient_system_resource" | "network_error") => {
                return Err(Failure::transient(format!("gave up on its reply, with the reason `{reason}`")));
            }
            _ => Some(Finish::Stop),
        };
        Ok(())
    }

    fn end(self, draft: &mut Draft) {
        if let Some((call, name)) = &self.partial_name {
            draft.name_call(*call, name);
        }
        draft.cite(self.citations);
        if self.has_refused {
            draft.finish = draft.finish.and(Some(Finish::ContentFilter));
        }
        if let Some((name, text)) = self.reasoning.filter(|(_, text)| !text.is_empty()) {
            draft.keep(json!({ name: text }));
        }
        if !self.details.is_empty() {
            draft.keep(json!({ "reasoning_details": self.details }));
        }
    }
}

impl Chat {
    fn read_delta(&mut self, delta: ChoiceDelta, draft: &mut Draft) -> Result<(), Failure> {
        // Some servers send the same text under both names.
        let named = [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)];
        if let Some((name, more)) =
            named.into_iter().find_map(|(name, text)| Some((name, text.filter(|t| !t.is_empty())?)))
        {
            self.reasoning.get_or_insert((name, String::new())).1.push_str(&more);
            draft.reasoning(more);
        }
        delta.reasoning_details.into_iter().flatten().for_each(|detail| self.add_detail(detail));
        match delta.content.map(RawValue::get) {
            Some(parts) if parts.starts_with('[') => read_parts(&parse::<Vec<Value>>(parts)?, draft),
            Some(content) => draft.text(parse(content)?),
            None => {}
        }
        let refusal = delta.refusal.unwrap_or_default();
        self.has_refused |= !refusal.is_empty();
        draft.text(refusal);
        let annotations = delta.annotations.as_array().into_iter().flatten();
        self.citations.extend(annotations.filter_map(|annotation| annotation.get("url_citation")).map(citation));
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.read_call(call, draft))
    }

    fn read_call(&mut self, delta: CallDelta, draft: &mut Draft) -> Result<(), Failure> {
        let function = delta.function.unwrap_or_default();
        let id = text(&delta.id);
        let name = self.join_name(delta.index, text(&function.name), draft);
        let arguments = match function.arguments.map(RawValue::get) {
            Some(piece) if piece.starts_with('"') => parse(piece)?,
            object => object.unwrap_or_default().to_owned(),
        };
        let call = self.continued_call(delta.index, id, &name, draft).unwrap_or_else(|| {
            self.calls.push((delta.index, id.to_owned()));
            draft.call(Some(id), "")
        });
        let is_start_of = |tool: &str| tool != name && tool.starts_with(&name);
        if !name.is_empty() && arguments.is_empty() && draft.tool_names().any(is_start_of) {
            self.partial_name = Some((call, name));
        } else {
            draft.name_call(call, &name);
        }
        draft.arguments(call, arguments);
        // Gemini's signature.
        if let Some(extra) = delta.extra_content {
            draft.tag_call(call, "extra_content", extra);
        }
        Ok(())
    }

    /// Some servers send a name in pieces. This joins `piece` to the name that is held back, if together they begin
    /// the name of a tool. Otherwise the held name was whole, and its call gets it.
    fn join_name(&mut self, index: Option<i64>, piece: &str, draft: &mut Draft) -> String {
        let Some((call, start)) = self.partial_name.take() else { return piece.to_owned() };
        let joined = format!("{start}{piece}");
        let is_same_call = self.calls.get(call).is_some_and(|known| known.0 == index);
        if is_same_call && draft.tool_names().any(|tool| tool.starts_with(&joined)) {
            return joined;
        }
        draft.name_call(call, &start);
        piece.to_owned()
    }

    /// The call that a piece belongs to. Some servers give each piece a new id, and others give each call the same
    /// index. So a piece begins a call at a known index only if it has a name, and the call there has one too.
    fn continued_call(&self, index: Option<i64>, id: &str, name: &str, draft: &Draft) -> Option<usize> {
        let has_index = |known: &(Option<i64>, String)| index.is_none() || known.0 == index;
        if let Some(same) = self.calls.iter().rposition(|known| has_index(known) && !id.is_empty() && known.1 == id) {
            return Some(same);
        }
        let latest = self.calls.iter().rposition(has_index)?;
        let is_named_twice = !name.is_empty() && !draft.name_of(latest).is_empty();
        // Others repeat the name in every piece.
        let is_repeat = index.is_some()
            && draft.name_of(latest) == name
            && (id.is_empty() || draft.has_unfinished_arguments(latest));
        (!is_named_twice || is_repeat).then_some(latest)
    }

    /// A detail comes in pieces, a token at a time, and its signature comes last.
    fn add_detail(&mut self, piece: Object) {
        let goes_on = |last: &&mut Object| {
            ["type", "index"].iter().all(|key| last.get(*key) == piece.get(*key))
                && !piece.contains_key("data")
                && last.get("signature").and_then(Value::as_str).is_none_or(str::is_empty)
        };
        let Some(last) = self.details.last_mut().and_then(Value::as_object_mut).filter(goes_on) else {
            return self.details.push(piece.into());
        };
        for (key, value) in piece {
            match (last.get_mut(&key), value) {
                (Some(Value::String(text)), Value::String(more)) if key == "text" || key == "summary" => {
                    text.push_str(&more);
                }
                (_, Value::Null) => {}
                (_, value) => drop(last.insert(key, value)),
            }
        }
    }
}

/// Mistral's reasoning models send content as a list.
fn read_parts(parts: &[Value], draft: &mut Draft) {
    let text_in = |part: &Value| part["text"].as_str().unwrap_or_default().to_owned();
    for part in parts {
        draft.reasoning(part["thinking"].as_array().into_iter().flatten().map(text_in).collect());
        draft.text(text_in(part));
    }
}

fn user<'a>(parts: &'a [Part]) -> Entry<'a> {
    let blocks = || TextOr::Parts(parts.iter().map(block).collect());
    Entry::User { content: only_text(parts).map_or_else(blocks, TextOr::Text) }
}

fn block<'a>(part: &'a Part) -> Block<'a> {
    match part {
        Part::Text(text) => Block::Text { text: text.as_ref().into() },
        Part::Media(media) => match (media.kind, audio_format(media).zip(media.base64())) {
            (_, Some((format, data))) => Block::InputAudio { input_audio: Audio { data, format } },
            (MediaKind::Pdf, _) => Block::File { file: File { filename: media.file_name(), file_data: media } },
            _ => Block::ImageUrl { image_url: Image { url: media } },
        },
    }
}

fn audio_format(media: &Media) -> Option<&'static str> {
    match media.mime {
        "audio/wav" | "audio/x-wav" => Some("wav"),
        "audio/mpeg" | "audio/mp3" => Some("mp3"),
        _ => None,
    }
}

fn assistant<'a>(reply: &'a Reply, vendor: Vendor) -> Entry<'a> {
    let content = Some(&*reply.text).filter(|text| !text.is_empty());
    let mut entry = Assistant { content, ..Assistant::default() };
    for piece in reply.pieces() {
        match piece {
            Piece::Text(..) => {}
            Piece::Call(call, tags) => {
                let function = Invocation { name: &call.name, arguments: &call.args };
                entry.tool_calls.push(Call { id: &call.id, function, tags });
            }
            Piece::Own(kept) => {
                entry.reasoning_content = entry.reasoning_content.or(kept["reasoning_content"].as_str());
                entry.reasoning = entry.reasoning.or(kept["reasoning"].as_str());
                entry.reasoning_details = entry.reasoning_details.or(kept.get("reasoning_details"));
            }
        }
    }
    if vendor == Vendor::DeepSeek && !reply.calls.is_empty() {
        entry.reasoning_content.get_or_insert(" ");
    }
    Entry::Assistant(entry)
}

/// A result holds text only, so its media follows in a user message.
fn add_results<'a>(results: &'a [CallResult], messages: &mut Vec<Entry<'a>>) {
    let mut media = Vec::new();
    for CallResult { call, parts, .. } in results {
        let content = text_of(parts).unwrap_or("The result is attached to the next message.".into());
        messages.push(Entry::Tool { tool_call_id: &call.id, content });
        for part in parts.iter().filter(|part| part.media().is_some()) {
            media.extend([Block::Text { text: format!("From the result of {}:", call.id).into() }, block(part)]);
        }
    }
    if !media.is_empty() {
        messages.push(Entry::User { content: TextOr::Parts(media) });
    }
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Offered<'a, Tool<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<ResponseFormat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<super::anthropic::CacheControl>,
    stream: bool,
    stream_options: StreamOptions,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct ResponseFormat {
    json_schema: OpenaiFormat,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Entry<'a> {
    System { content: Cow<'a, str> },
    User { content: TextOr<'a, Block<'a>> },
    Assistant(Assistant<'a>),
    Tool { tool_call_id: &'a str, content: Cow<'a, str> },
}

#[derive(Default, Serialize)]
struct Assistant<'a> {
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: &'a str,
    function: Invocation<'a>,
    #[serde(flatten)]
    tags: Option<&'a Object>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    #[serde(serialize_with = "as_json_text")]
    arguments: &'a Object,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: Image<'a> },
    File { file: File<'a> },
    InputAudio { input_audio: Audio<'a> },
}

#[derive(Serialize)]
struct Image<'a> {
    url: &'a Media<'a>,
}

#[derive(Serialize)]
struct File<'a> {
    filename: &'a str,
    file_data: &'a Media<'a>,
}

#[derive(Serialize)]
struct Audio<'a> {
    data: &'a str,
    format: &'static str,
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<OpenaiUsage>>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<ChoiceDelta<'a>>,
    finish_reason: Option<Str<'a>>,
    usage: Option<Box<OpenaiUsage>>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct ChoiceDelta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Option<String>,
    #[serde(default)]
    annotations: Value,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Object>>,
    tool_calls: Option<Vec<CallDelta<'a>>>,
}

#[derive(Deserialize)]
struct CallDelta<'a> {
    index: Option<i64>,
    #[serde(borrow)]
    id: Option<Str<'a>>,
    function: Option<FunctionDelta<'a>>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta<'a> {
    #[serde(borrow)]
    name: Option<Str<'a>>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}
