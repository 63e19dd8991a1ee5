//! Messages as clients get them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    base::Object,
    thread::{self, Content, Finish, Generation, Role, Usage},
};

/// One message of a conversation.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Message<'a> {
    #[serde(flatten)]
    kind: Kind<'a>,
    id: &'a str,
    /// Text, or a list of content blocks.
    #[schemars(with = "Value", extend("type" = ["string", "array"]))]
    content: &'a Content,
    name: Option<&'a str>,
    additional_kwargs: &'a Object,
    response_metadata: ResponseMetadata<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Kind<'a> {
    Human,
    System,
    Ai { tool_calls: Vec<ToolCall<'a>>, invalid_tool_calls: Vec<ToolCall<'a>>, usage_metadata: Option<UsageMetadata> },
    Tool { tool_call_id: &'a str, status: ToolStatus, artifact: Option<&'a Value> },
}

impl<'a> From<&'a thread::Message> for Message<'a> {
    fn from(message: &'a thread::Message) -> Self {
        let kind = match &message.role {
            Role::Human => Kind::Human,
            Role::System => Kind::System,
            Role::Ai(generation) => {
                let calls = generation.calls.iter().map(ToolCall::from);
                let (tool_calls, invalid_tool_calls) = calls.partition(|call| matches!(call, ToolCall::Valid { .. }));
                Kind::Ai { tool_calls, invalid_tool_calls, usage_metadata: generation.usage.map(Into::into) }
            }
            Role::Tool(answer) => Kind::Tool {
                tool_call_id: &answer.call,
                status: if answer.failed { ToolStatus::Error } else { ToolStatus::Success },
                artifact: answer.artifact.as_ref(),
            },
        };
        Self {
            kind,
            id: &message.id,
            content: &message.content,
            name: message.name.as_deref(),
            additional_kwargs: &message.extra,
            response_metadata: message.generation().map(Into::into).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum ToolStatus {
    Success,
    Error,
}

/// A model's request to run a tool.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type")]
pub(super) enum ToolCall<'a> {
    #[serde(rename = "tool_call")]
    Valid { id: &'a str, name: &'a str, args: &'a Object },
    /// Its arguments are not a JSON object, so it never runs.
    #[serde(rename = "invalid_tool_call")]
    Invalid { id: &'a str, name: &'a str, args: &'a str, error: &'a str },
}

impl<'a> From<&'a thread::ToolCall> for ToolCall<'a> {
    fn from(thread::ToolCall { id, name, args, malformed }: &'a thread::ToolCall) -> Self {
        match malformed {
            None => Self::Valid { id, name, args },
            Some(malformed) => Self::Invalid { id, name, args: &malformed.text, error: &malformed.error },
        }
    }
}

/// Who wrote a reply, and why it ended. Empty for other messages.
#[derive(Default, Serialize, JsonSchema)]
pub(super) struct ResponseMetadata<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    model_provider: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model_name: Option<&'a str>,
    /// `stop`, `tool_calls`, `length`, `content_filter`, or `cancelled` for a reply that was cut short.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    finish_reason: Option<Finish>,
}

impl<'a> From<&'a Generation> for ResponseMetadata<'a> {
    fn from(Generation { provider, model, finish, .. }: &'a Generation) -> Self {
        Self { model_provider: provider.as_deref(), model_name: model.as_deref(), finish_reason: *finish }
    }
}

/// Token counts. The input includes cached tokens, and the output includes reasoning.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct UsageMetadata {
    input_tokens: u64,
    output_tokens: u64,
    total_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_token_details: Option<InputTokenDetails>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_token_details: Option<OutputTokenDetails>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct InputTokenDetails {
    cache_read: u64,
    cache_creation: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct OutputTokenDetails {
    reasoning: u64,
}

impl From<Usage> for UsageMetadata {
    fn from(usage: Usage) -> Self {
        let Usage { cache_read, cache_write: cache_creation, reasoning, .. } = usage;
        Self {
            input_tokens: usage.input,
            output_tokens: usage.output,
            total_tokens: usage.total(),
            input_token_details: (cache_read > 0 || cache_creation > 0)
                .then_some(InputTokenDetails { cache_read, cache_creation }),
            output_token_details: (reasoning > 0).then_some(OutputTokenDetails { reasoning }),
        }
    }
}

impl From<UsageMetadata> for Usage {
    fn from(usage: UsageMetadata) -> Self {
        let cache = usage.input_token_details.unwrap_or_default();
        Self {
            input: usage.input_tokens,
            output: usage.output_tokens,
            cache_read: cache.cache_read,
            cache_write: cache.cache_creation,
            reasoning: usage.output_token_details.unwrap_or_default().reasoning,
        }
    }
}
