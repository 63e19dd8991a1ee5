//! Google's Gemini API.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use url::Url;

use super::{Str, parse, text};
use crate::{
    base::Object,
    model::{
        Cloud,
        catalog::{Family, Trait},
        conversation::{CallResult, Part, Piece, Reply, Turn, text_of},
        dialect::{Ask, Dialect, Offered, extend_path},
        draft::{Draft, Pause},
        failure::Failure,
        media::{Media, Source},
        schema,
        server_tools::{call_block, citation, page, result_block},
    },
    thread::{Finish, Usage},
};

const SIGNATURE: &str = "thoughtSignature";
/// Passes for the signature of a call that another model made.
const UNSIGNED: &str = "skip_thought_signature_validator";
const FETCHED: &str = "URL_RETRIEVAL_STATUS_SUCCESS";
/// Gemini 2.5 Pro cannot stop thinking.
const LEAST_PRO_BUDGET: u32 = 128;

#[derive(Default)]
pub(in crate::model) struct Gemini {
    /// What its searches found, and which pages it fetched. The latest of each is the whole.
    grounding: Value,
    fetched: Value,
    /// It may come ahead of the reason that it is for.
    continuation_token: Option<String>,
}

impl Dialect for Gemini {
    const API: &'static str = "gemini";

    fn route(url: &mut Url, model: &str, cloud: Option<Cloud>) {
        if cloud == Some(Cloud::Google) {
            extend_path(url, &["publishers", "google"]);
        }
        extend_path(url, &["models", &format!("{}:streamGenerateContent", model.trim_start_matches("models/"))]);
        url.query_pairs_mut().append_pair("alt", "sse");
    }

    fn takes(media: &Media) -> bool {
        media.mime != "image/gif"
    }

    fn body(ask: &Ask) -> impl Serialize {
        let Ask { request, conversation, info, options, .. } = ask;
        let declarations = request.tools.iter().map(|tool| Declaration {
            name: tool.name(),
            description: tool.description(),
            parameters_json_schema: ask.parameters(tool),
        });
        let functions = (!request.tools.is_empty()).then(|| Tools { function_declarations: declarations.collect() });
        let (thinking, tool_config) = (thinking(ask), tool_config(ask));
        let schema = request.response_schema.as_deref();
        Body {
            system_instruction: (conversation.system(request))
                .map(|text| Entry { role: None, parts: vec![Payload::Text(text).into()] }),
            contents: contents(&conversation.turns),
            tools: ask.offered(functions).collect(),
            tool_config,
            continuation_token: if let Some(Pause::Token(token)) = ask.pause { Some(token) } else { None },
            generation_config: GenerationConfig {
                max_output_tokens: info.max_output_tokens,
                temperature: options.temperature,
                top_p: options.top_p,
                thinking_config: (thinking != ThinkingConfig::default()).then_some(thinking),
                response_mime_type: schema.map(|_| "application/json"),
                response_json_schema: schema.map(schema::for_gemini),
            },
        }
    }

    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Failure> {
        let chunk: Chunk = parse(data)?;
        if let Some(error) = chunk.error {
            return Err(Failure::in_stream(&error));
        }
        if let Some(reason) = chunk.prompt_feedback.and_then(|feedback| feedback.block_reason) {
            return Err(Failure::refused(format!("blocked the request, with the reason `{reason}`")));
        }
        if let Some(counts) = chunk.usage_metadata {
            draft.count(counts.into());
        }
        let Some(candidate) = chunk.candidates.into_iter().flatten().next() else { return Ok(()) };
        for part in candidate.content.and_then(|content| content.parts).into_iter().flatten() {
            read_part(part, draft);
        }
        for (known, newer) in
            [(&mut self.grounding, candidate.grounding_metadata), (&mut self.fetched, candidate.url_context_metadata)]
        {
            if let Some(newer) = newer.filter(|newer| !newer.is_empty()) {
                *known = newer.into();
            }
        }
        self.continuation_token = candidate.continuation_token.or(self.continuation_token.take());
        draft.finish = match text(&candidate.finish_reason) {
            "" | "FINISH_REASON_UNSPECIFIED" => draft.finish,
            "STOP" => Some(Finish::Stop),
            "MAX_TOKENS" => Some(Finish::Length),
            "CONTINUATION" => {
                draft.pause = self.continuation_token.clone().map(Pause::Token);
                Some(Finish::Length)
            }
            reason @ ("MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" | "OTHER") => {
                return Err(Failure::fluke(format!("gave up on its reply, with the reason `{reason}`")));
            }
            "MISSING_THOUGHT_SIGNATURE" => {
                return Err(Failure { blames_body: true, ..Failure::refused("found a thought signature missing") });
            }
            _ => Some(Finish::ContentFilter),
        };
        Ok(())
    }

    fn end(self, draft: &mut Draft) {
        show_search(&self.grounding, draft);
        for (index, fetched) in items(&self.fetched["urlMetadata"]).enumerate() {
            let (id, failed) = (json!(format!("fetch_{index}")), fetched["urlRetrievalStatus"] != FETCHED);
            draft.show(call_block(&id, "web_fetch", &json!({ "url": fetched["retrievedUrl"] })));
            draft.show(result_block(&id, failed, json!([page(fetched)])));
        }
    }
}

fn thinking<'a>(Ask { facts, info, options, .. }: &Ask<'a>) -> ThinkingConfig<'a> {
    let thinking_level = options.effort.as_deref();
    if options.thinking != Some(false) {
        let include_thoughts = options.asks_to_think().then_some(true);
        return ThinkingConfig { include_thoughts, thinking_level, thinking_budget: options.thinking_budget };
    }
    let is_pro = info.name.contains("-pro");
    let has_minimal = !is_pro && facts.listed.is_some() && !facts.has(Trait::NoMinimalEffort);
    let (thinking_level, thinking_budget) = match facts.family {
        Family::Gemini((..3, _)) if is_pro => (None, Some(LEAST_PRO_BUDGET)),
        Family::Gemini((..3, _)) => (None, Some(0)),
        Family::Gemini(_) if has_minimal => (thinking_level.or(Some("minimal")), None),
        _ if info.name.contains("gemini") => (thinking_level.or(Some("low")), None),
        _ => (None, Some(0)),
    };
    ThinkingConfig { include_thoughts: None, thinking_level, thinking_budget }
}

fn tool_config(ask: &Ask) -> Object {
    let mut config = Object::new();
    if ask.forces_a_call() {
        config.insert("functionCallingConfig".into(), json!({ "mode": "ANY" }));
    }
    // Without this, Gemini refuses its own tools beside functions. Vertex does not know it.
    if !ask.server_tools.is_empty() && !ask.request.tools.is_empty() && ask.endpoint.cloud.is_none() {
        config.insert("includeServerSideToolInvocations".into(), true.into());
    }
    config
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn show_search(grounding: &Value, draft: &mut Draft) {
    let source = |index: &Value| grounding["groundingChunks"].get(index.as_u64()? as usize)?.get("web");
    for support in items(&grounding["groundingSupports"]) {
        for mut cited in items(&support["groundingChunkIndices"]).filter_map(source).map(citation) {
            cited["cited_text"] = support["segment"]["text"].clone();
            draft.cite([cited]);
        }
    }
    if items(&grounding["webSearchQueries"]).next().is_some() {
        let (id, found) = (json!("search"), items(&grounding["groundingChunks"]).map(|chunk| page(&chunk["web"])));
        draft.show(call_block(&id, "web_search", &json!({ "queries": grounding["webSearchQueries"] })));
        let mut result = result_block(&id, false, found.collect());
        // Google's terms ask an application to show these suggestions.
        result["extras"] = json!({ "search_entry_point": grounding["searchEntryPoint"]["renderedContent"] });
        draft.show(result);
    }
}

fn read_part(part: ReadPart, draft: &mut Draft) {
    let own_call = part.tool_call.map(|call| ("toolCall", call));
    if let Some((name, value)) = own_call.or(part.tool_response.map(|response| ("toolResponse", response))) {
        let signature = part.thought_signature.map(|signature| (SIGNATURE, signature.into()));
        return draft.keep([(name, value)].into_iter().chain(signature).collect());
    }
    let text = part.text.unwrap_or_default();
    match (part.function_call, part.thought_signature) {
        (Some(call), signature) => {
            let index = draft.call(call.id.as_deref(), call.name.as_deref().unwrap_or_default());
            draft.arguments(index, call.args.map_or("{}", RawValue::get).to_owned());
            for (name, value) in [("id", call.id), (SIGNATURE, signature)] {
                value.into_iter().for_each(|value| draft.tag_call(index, name, value.into()));
            }
        }
        (None, signature) if part.thought == Some(true) => {
            if let Some(signature) = signature {
                draft.keep(json!({ "text": text, "thought": true, SIGNATURE: signature }));
            }
            draft.reasoning(text);
        }
        // A signed part is never merged with its neighbours.
        (None, Some(signature)) => {
            draft.seal_text(Object::new());
            draft.text(text);
            draft.seal_text(Object::from_iter([(SIGNATURE.to_owned(), signature.into())]));
        }
        (None, None) => draft.text(text),
    }
}

fn contents<'a>(turns: &'a [Turn]) -> Vec<Entry<'a>> {
    let mut contents = Vec::with_capacity(turns.len());
    let mut add =
        |role, parts: Vec<_>| contents.extend((!parts.is_empty()).then_some(Entry { role: Some(role), parts }));
    // The ids that Gemini gave the calls of the last reply, where it gave any.
    let mut ids = Vec::new();
    for turn in turns {
        match turn {
            Turn::User(parts) => add("user", parts.iter().map(user_part).collect()),
            Turn::Reply(reply) => add("model", model_parts(reply, &mut ids)),
            Turn::Results(results) => {
                add("user", results.iter().zip(&ids).map(|(result, id)| response(result, *id)).collect());
                let media = results.iter().flat_map(|result| &result.parts).filter(|part| part.media().is_some());
                add("user", media.map(user_part).collect());
            }
        }
    }
    contents
}

fn user_part<'a>(part: &'a Part) -> SentPart<'a> {
    SentPart::from(match part {
        Part::Text(text) => Payload::Text(text.as_ref().into()),
        Part::Media(Media { mime, source: Source::Base64(data), .. }) => Payload::InlineData { mime_type: mime, data },
        Part::Media(Media { mime, source: Source::Link(file_uri), .. }) => {
            Payload::FileData { mime_type: Some(*mime).filter(|mime| !mime.is_empty()), file_uri }
        }
    })
}

fn model_parts<'a>(reply: &'a Reply, ids: &mut Vec<Option<&'a str>>) -> Vec<SentPart<'a>> {
    let tag = |tags: Option<&'a Object>, name| tags?.get(name)?.as_str();
    ids.clear();
    let parts = reply.pieces().into_iter().map(|piece| match piece {
        Piece::Text(text, tags) => {
            SentPart { data: Payload::Text(text.into()), thought_signature: tag(tags, SIGNATURE) }
        }
        Piece::Call(call, tags) => {
            // Of parallel calls, only the first is signed.
            let thought_signature = tag(tags, SIGNATURE).or(ids.is_empty().then_some(UNSIGNED));
            let id = tag(tags, "id");
            ids.push(id);
            SentPart { data: Payload::FunctionCall { id, name: &call.name, args: &call.args }, thought_signature }
        }
        Piece::Own(part) => Payload::Own(part).into(),
    });
    parts.collect()
}

fn response<'a>(result: &'a CallResult, id: Option<&'a str>) -> SentPart<'a> {
    let text = text_of(&result.parts).unwrap_or("The result is attached to the next message.".into());
    let response = if result.failed { Response::Error(text) } else { Response::Output(text) };
    Payload::FunctionResponse { id, name: &result.call.name, response }.into()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    system_instruction: Option<Entry<'a>>,
    contents: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Offered<'a, Tools<'a>>>,
    #[serde(skip_serializing_if = "Object::is_empty")]
    tool_config: Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    continuation_token: Option<&'a str>,
    generation_config: GenerationConfig<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tools<'a> {
    function_declarations: Vec<Declaration<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters_json_schema: &'a RawValue,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct GenerationConfig<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking_config: Option<ThinkingConfig<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_mime_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_json_schema: Option<Value>,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct ThinkingConfig<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    include_thoughts: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking_level: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking_budget: Option<u32>,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    parts: Vec<SentPart<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SentPart<'a> {
    #[serde(flatten)]
    data: Payload<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thought_signature: Option<&'a str>,
}

impl<'a> From<Payload<'a>> for SentPart<'a> {
    fn from(data: Payload<'a>) -> Self {
        Self { data, thought_signature: None }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Payload<'a> {
    Text(Cow<'a, str>),
    InlineData {
        mime_type: &'a str,
        data: &'a str,
    },
    FileData {
        #[serde(skip_serializing_if = "Option::is_none")]
        mime_type: Option<&'a str>,
        file_uri: &'a str,
    },
    FunctionCall {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: &'a str,
        args: &'a Object,
    },
    FunctionResponse {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: &'a str,
        response: Response<'a>,
    },
    #[serde(untagged)]
    Own(&'a Value),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Response<'a> {
    Output(Cow<'a, str>),
    Error(Cow<'a, str>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk<'a> {
    #[serde(borrow)]
    candidates: Option<Vec<Candidate<'a>>>,
    usage_metadata: Option<Counts>,
    prompt_feedback: Option<Feedback>,
    error: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    #[serde(borrow)]
    content: Option<ReadContent<'a>>,
    finish_reason: Option<Str<'a>>,
    continuation_token: Option<String>,
    grounding_metadata: Option<Object>,
    url_context_metadata: Option<Object>,
}

#[derive(Deserialize)]
struct ReadContent<'a> {
    #[serde(borrow)]
    parts: Option<Vec<ReadPart<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadPart<'a> {
    text: Option<String>,
    thought: Option<bool>,
    thought_signature: Option<String>,
    #[serde(borrow)]
    function_call: Option<ReadCall<'a>>,
    /// These two are about the provider's own tools.
    tool_call: Option<Value>,
    tool_response: Option<Value>,
}

#[derive(Deserialize)]
struct ReadCall<'a> {
    id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<String>,
}

#[derive(Deserialize)]
struct Counts {
    #[serde(rename = "promptTokenCount")]
    prompt: Option<u64>,
    /// What its own tools fetched.
    #[serde(rename = "toolUsePromptTokenCount")]
    fetched: Option<u64>,
    #[serde(rename = "cachedContentTokenCount")]
    cached: Option<u64>,
    #[serde(rename = "candidatesTokenCount")]
    candidates: Option<u64>,
    #[serde(rename = "thoughtsTokenCount")]
    thoughts: Option<u64>,
}

impl From<Counts> for Usage {
    fn from(counts: Counts) -> Self {
        let reasoning = counts.thoughts.unwrap_or(0);
        Self {
            input: counts.prompt.unwrap_or(0).saturating_add(counts.fetched.unwrap_or(0)),
            output: counts.candidates.unwrap_or(0).saturating_add(reasoning),
            cache_read: counts.cached.unwrap_or(0),
            cache_write: 0,
            reasoning,
        }
    }
}
