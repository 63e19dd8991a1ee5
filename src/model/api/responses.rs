//! OpenAI Responses, used without any state on the provider's side.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use url::Url;

use super::{OpenaiUsage, Str, TextOr, as_json_text, parse, text};
use crate::{
    base::Object,
    model::{
        Cloud, MediaKind, ModelRequest,
        catalog::Family,
        conversation::{Part, Piece, Reply, Turn, is_blank, only_text},
        dialect::{Ask, Dialect, Offered, extend_path},
        digest,
        draft::Draft,
        endpoint::Vendor,
        failure::Failure,
        media::{Media, Source},
        schema::OpenaiFormat,
        server_tools::{call_block, citation, page, result_block},
    },
    thread::Finish,
};

#[derive(Default)]
pub(in crate::model) struct Responses {
    /// For each call of the draft, what the server knows it by.
    calls: Vec<CallKey>,
    /// Some of the current message's text has come as deltas.
    streamed_text: bool,
    has_refused: bool,
}

/// Servers give any of these, and few give all.
#[derive(Default)]
struct CallKey {
    output_index: Option<u64>,
    item_id: Option<String>,
    call_id: Option<String>,
}

impl Dialect for Responses {
    const API: &'static str = "openai-responses";

    fn route(url: &mut Url, _: &str, _: Option<Cloud>) {
        extend_path(url, &["responses"]);
    }

    fn takes(media: &Media) -> bool {
        media.is_common_image() || media.kind == MediaKind::Pdf
    }

    fn body(ask: &Ask) -> impl Serialize {
        let Ask { request, conversation, info, facts, options, endpoint, .. } = ask;
        let mut input = Vec::with_capacity(request.messages.len() + 1);
        let mut instructions = conversation.system(request);
        // These models put `instructions` after the input, where no cached prefix reaches them.
        let leads_with_prompt = facts.family.is_gpt_from((6, 2));
        if let Some(prompt) = instructions.take_if(|_| leads_with_prompt) {
            input.push(Item::Message { role: "developer", content: TextOr::Text(prompt), tags: None });
        }
        for turn in &conversation.turns {
            match turn {
                Turn::User(parts) => input.push(Item::Message { role: "user", content: content(parts), tags: None }),
                Turn::Reply(reply) => add_reply(reply, &mut input),
                Turn::Results(results) => input.extend(results.iter().map(|result| Item::FunctionCallOutput {
                    call_id: &result.call.id,
                    output: content(&result.parts),
                })),
            }
        }
        let tools = request.tools.iter().map(|tool| Tool {
            name: tool.name(),
            description: tool.description(),
            parameters: ask.parameters(tool),
            // Left out, it may be taken as true, which makes optional arguments required.
            strict: false,
        });
        let (effort, summary) = (options.effort.as_deref(), options.asks_to_think().then_some("auto"));
        let may_reason = !matches!(facts.family, Family::Gpt((..5, _)));
        Body {
            model: &info.name,
            instructions,
            input,
            tools: ask.offered(tools).collect(),
            tool_choice: ask.forces_a_call().then_some("required"),
            text: (request.response_schema.as_deref())
                .map(|schema| TextConfig { format: Format::JsonSchema(OpenaiFormat::new(schema)) }),
            max_output_tokens: info.max_output_tokens,
            temperature: options.temperature,
            top_p: options.top_p,
            reasoning: effort.or(summary).map(|_| ReasoningConfig { effort, summary }),
            include: may_reason.then_some(["reasoning.encrypted_content"]),
            prompt_cache_key: (leads_with_prompt && endpoint.vendor == Vendor::Openai).then(|| cache_key(request)),
            store: false,
            stream: true,
        }
    }

    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Failure> {
        if data == "[DONE]" {
            return Ok(());
        }
        let event: Event = parse(data)?;
        if let Some(error) = event.error {
            return Err(Failure::in_responses_stream(&error));
        }
        let delta = || event.delta.map_or(Ok(String::new()), |delta| parse(delta.get()));
        match text(&event.kind) {
            "response.output_text.delta" | "response.refusal.delta" => {
                self.streamed_text = true;
                self.has_refused |= text(&event.kind) == "response.refusal.delta";
                draft.text(delta()?);
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => draft.reasoning(delta()?),
            "response.function_call_arguments.delta" => {
                let item_id = event.item_id.as_ref().map(|id| &*id.0);
                if let Some(call) = self.find(event.output_index, item_id, None).or(self.calls.len().checked_sub(1)) {
                    draft.arguments(call, delta()?);
                }
            }
            "response.output_item.added" => {
                if let Some(item) = event.item.filter(|item| item["type"] == "function_call") {
                    self.start_call(event.output_index, &item, draft);
                }
            }
            "response.output_item.done" => self.finish_item(event.output_index, event.item.unwrap_or_default(), draft),
            kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
                let outcome = event.response.map_or(Ok(Outcome::default()), |response| parse(response.get()))?;
                if let Some(usage) = outcome.usage {
                    draft.count(usage.into());
                }
                if kind == "response.failed" {
                    return Err(Failure::in_responses_stream(
                        &outcome.error.unwrap_or_else(|| "no cause was given".into()),
                    ));
                }
                draft.finish = Some(match outcome.incomplete_details {
                    Some(details) if details["reason"] == "content_filter" => Finish::ContentFilter,
                    None if self.has_refused => Finish::ContentFilter,
                    None if kind == "response.completed" => Finish::Stop,
                    _ => Finish::Length,
                });
                draft.closed = true;
            }
            "error" => return Err(Failure::in_responses_stream(&parse(data)?)),
            _ => {}
        }
        Ok(())
    }
}

impl Responses {
    fn find(&self, output_index: Option<u64>, item_id: Option<&str>, call_id: Option<&str>) -> Option<usize> {
        let by = |same: &dyn Fn(&CallKey) -> bool| self.calls.iter().rposition(same);
        (item_id.and_then(|id| by(&|key| key.item_id.as_deref() == Some(id))))
            .or_else(|| output_index.and_then(|index| by(&|key| key.output_index == Some(index))))
            .or_else(|| call_id.and_then(|id| by(&|key| key.call_id.as_deref() == Some(id))))
    }

    fn start_call(&mut self, output_index: Option<u64>, item: &Value, draft: &mut Draft) -> usize {
        let field = |name: &str| item[name].as_str().map(str::to_owned);
        self.calls.push(CallKey { output_index, item_id: field("id"), call_id: field("call_id") });
        draft.call(item["call_id"].as_str(), item["name"].as_str().unwrap_or_default())
    }

    fn finish_item(&mut self, output_index: Option<u64>, mut item: Value, draft: &mut Draft) {
        match item["type"].as_str().unwrap_or_default() {
            "function_call" => {
                let known = self.find(output_index, item["id"].as_str(), item["call_id"].as_str());
                let call = known.unwrap_or_else(|| self.start_call(output_index, &item, draft));
                draft.name_call(call, item["name"].as_str().unwrap_or_default());
                draft.arguments_if_none(call, item["arguments"].as_str().unwrap_or_default().to_owned());
            }
            "message" => {
                let parts = || item["content"].as_array().into_iter().flatten();
                if !std::mem::take(&mut self.streamed_text) {
                    draft.text(parts().filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect());
                }
                self.has_refused |= parts().any(|part| part["type"] == "refusal");
                let annotations = parts().filter_map(|part| part["annotations"].as_array()).flatten();
                draft.cite(annotations.filter(|annotation| annotation["type"] == "url_citation").map(citation));
                let phase = item.get("phase").filter(|phase| phase.is_string());
                draft.seal_text(phase.map(|phase| ("phase".to_owned(), phase.clone())).into_iter().collect());
            }
            "web_search_call" => {
                show_search(&item, draft);
                draft.keep(item);
            }
            // Without its content it names something that the provider did not store, and is refused.
            "reasoning" if item["encrypted_content"].as_str().is_some_and(|content| !content.is_empty()) => {
                if let Some(fields) = item.as_object_mut() {
                    fields.retain(|name, value| name != "status" && !value.is_null());
                }
                draft.keep(item);
            }
            _ => {}
        }
    }
}

/// The same for all the requests of one conversation, so that they reach the machine that has its prefix.
fn cache_key(request: &ModelRequest) -> String {
    let first = request.transcript.first().or(request.messages.first());
    digest(first.map_or("", |message| &message.id), 32)
}

/// Shows clients a search or a fetch that the provider made.
fn show_search(item: &Value, draft: &mut Draft) {
    let sources = item["action"]["sources"].as_array().into_iter().flatten();
    draft.show(call_block(&item["id"], "web_search", &item["action"]));
    draft.show(result_block(&item["id"], item["status"] == "failed", sources.map(page).collect()));
}

fn add_reply<'a>(reply: &'a Reply, input: &mut Vec<Item<'a>>) {
    input.extend(reply.pieces().into_iter().filter_map(|piece| match piece {
        Piece::Text(text, _) if is_blank(text) => None,
        Piece::Text(text, tags) => Some(Item::Message { role: "assistant", content: TextOr::Text(text.into()), tags }),
        Piece::Call(call, _) => Some(Item::FunctionCall { call_id: &call.id, name: &call.name, arguments: &call.args }),
        Piece::Own(item) => Some(Item::Own(item)),
    }));
    // Reasoning that nothing follows is refused.
    while input.pop_if(|last| matches!(last, Item::Own(_))).is_some() {}
}

fn content<'a>(parts: &'a [Part]) -> TextOr<'a, Block<'a>> {
    let blocks = parts.iter().map(|part| match part {
        Part::Text(text) => Block::InputText { text },
        Part::Media(media) => match (media.kind, media.source) {
            (MediaKind::Pdf, Source::Link(file_url)) => Block::LinkedFile { file_url },
            (MediaKind::Pdf, Source::Base64(_)) => Block::InputFile { filename: media.file_name(), file_data: media },
            _ => Block::InputImage { image_url: media, detail: "auto" },
        },
    });
    only_text(parts).map_or_else(|| TextOr::Parts(blocks.collect()), TextOr::Text)
}

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<Cow<'a, str>>,
    input: Vec<Item<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Offered<'a, Tool<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<TextConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<ReasoningConfig<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    include: Option<[&'static str; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_key: Option<String>,
    store: bool,
    stream: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a RawValue,
    strict: bool,
}

#[derive(Serialize)]
struct TextConfig {
    format: Format,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    JsonSchema(OpenaiFormat),
}

#[derive(Serialize)]
struct ReasoningConfig<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: TextOr<'a, Block<'a>>,
        #[serde(flatten)]
        tags: Option<&'a Object>,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        #[serde(serialize_with = "as_json_text")]
        arguments: &'a Object,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: TextOr<'a, Block<'a>>,
    },
    #[serde(untagged)]
    Own(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    InputText {
        text: &'a str,
    },
    InputImage {
        image_url: &'a Media<'a>,
        detail: &'static str,
    },
    InputFile {
        filename: &'a str,
        file_data: &'a Media<'a>,
    },
    #[serde(rename = "input_file")]
    LinkedFile {
        file_url: &'a str,
    },
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Str<'a>>,
    /// Text in the events that we read, but not in all.
    #[serde(borrow)]
    delta: Option<&'a RawValue>,
    output_index: Option<u64>,
    item_id: Option<Str<'a>>,
    item: Option<Value>,
    /// It repeats the request's prompt and tools, and only the last one is of use.
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Outcome {
    usage: Option<OpenaiUsage>,
    incomplete_details: Option<Value>,
    error: Option<Value>,
}
