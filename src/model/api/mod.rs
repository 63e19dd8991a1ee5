//! One adapter for each API. Each writes a request's body from borrowed structs, and reads its stream.
//!
//! Readers take `null` as absent and ignore what they do not know, because servers that copy an API
//! seldom copy all of it.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use std::borrow::Cow;

pub(super) use anthropic::Anthropic;
pub(super) use chat::Chat;
pub(super) use gemini::Gemini;
pub(super) use responses::Responses;
use serde::{Deserialize, Serialize, Serializer, ser::Error};

use super::failure::Failure;
use crate::{base::Object, thread::Usage};

fn parse<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, Failure> {
    serde_json::from_str(data).map_err(Failure::unreadable)
}

/// A string that is borrowed from the event unless it has escapes, also inside an `Option`.
#[derive(Deserialize)]
struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

/// The text of a field, which is empty if the field is absent.
fn text<'a>(field: &'a Option<Str>) -> &'a str {
    field.as_ref().map_or("", |text| &text.0)
}

/// Content that is only text goes as a plain string, which every server takes.
#[derive(Serialize)]
#[serde(untagged)]
enum TextOr<'a, T> {
    Text(Cow<'a, str>),
    Parts(Vec<T>),
}

/// OpenAI's APIs want a call's arguments as a string that holds JSON.
fn as_json_text<S: Serializer>(args: &&Object, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&serde_json::to_string(args).map_err(S::Error::custom)?)
}

/// Token counts, under the names of either of OpenAI's APIs.
#[derive(Deserialize)]
struct OpenaiUsage {
    prompt_tokens: Option<u64>,
    input_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<TokenDetails>,
    input_tokens_details: Option<TokenDetails>,
    completion_tokens_details: Option<TokenDetails>,
    output_tokens_details: Option<TokenDetails>,
    /// DeepSeek's name for cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
struct TokenDetails {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

impl From<OpenaiUsage> for Usage {
    fn from(usage: OpenaiUsage) -> Self {
        let input = usage.prompt_tokens_details.or(usage.input_tokens_details).unwrap_or_default();
        let output = usage.completion_tokens_details.or(usage.output_tokens_details).unwrap_or_default();
        let prompt = usage.prompt_tokens.or(usage.input_tokens);
        // xAI and Gemini count reasoning in the total only.
        let beyond_prompt = usage.total_tokens.zip(prompt).map(|(total, prompt)| total.saturating_sub(prompt));
        Self {
            input: prompt.unwrap_or(0),
            output: usage.completion_tokens.or(usage.output_tokens).max(beyond_prompt).unwrap_or(0),
            cache_read: input.cached_tokens.or(usage.prompt_cache_hit_tokens).unwrap_or(0),
            cache_write: input.cache_write_tokens.unwrap_or(0),
            reasoning: output.reasoning_tokens.unwrap_or(0),
        }
    }
}
