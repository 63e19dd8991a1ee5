//! What the config can say about a provider and about a model.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{scripted::Step, server_tools::ServerTool};
use crate::base::{Object, OptionFault, Seconds, Secret, header_map};

/// Where a provider is and how to call it. An entry named like a preset changes only what it sets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderOptions {
    /// The API that it speaks. Required, unless the entry is named like a preset.
    pub api: Option<Api>,
    /// The URL that the API's paths are added to. A query in it is kept, and Vertex's ends in `/v1`. A preset has its
    /// own, which `ANTHROPIC_BASE_URL`, `OPENAI_BASE_URL` and `AWS_ENDPOINT_URL_BEDROCK_RUNTIME` replace for theirs.
    /// Default: that of the API's maker.
    #[serde(skip_serializing)]
    pub base_url: Option<Secret>,
    /// Default: a preset's key variable, or else no key. A preset that is given a `base_url` may go without.
    pub api_key: Option<Secret>,
    /// The header that carries the key. `authorization` adds `Bearer`. Default: the one that the API documents.
    pub api_key_header: Option<String>,
    /// The cloud that it is in, whose credentials it then uses. Key variables are then ignored, but not `api_key`. An
    /// entry named `bedrock` or `vertex` with only an `api` and a `base_url` is a gateway, and gets no credentials.
    /// Default: that of the preset `bedrock` or `vertex`.
    pub cloud: Option<Cloud>,
    /// Its region in AWS or Google Cloud. Default: `AWS_REGION`, `AWS_DEFAULT_REGION` or the profile's for AWS, and
    /// `GOOGLE_CLOUD_LOCATION`, `CLOUD_ML_REGION` or `global` for Google.
    pub region: Option<String>,
    /// Its project in Google Cloud. Default: `GOOGLE_CLOUD_PROJECT` or `ANTHROPIC_VERTEX_PROJECT_ID`.
    pub project: Option<String>,
    /// Sent with every request. They replace built-in ones, such as `anthropic-version`.
    pub headers: IndexMap<String, Secret>,
    /// Fill in `{user}`, `{context.FIELD}` and the run's other variables in `api_key` and `headers`. Default: false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub templates: bool,
    /// Seconds to wait for a connection. Default: 5.
    pub connect_timeout: Option<Seconds>,
    /// Seconds of silence after which a reply counts as lost. Keep-alive comments alone hold it open for six times as
    /// long. Default: 300.
    pub read_timeout: Option<Seconds>,
    /// Seconds that one reply may take in all. Default: 3600.
    pub reply_timeout: Option<Seconds>,
    /// How many times a call that may yet work is sent again. The wait starts at 0.4 to 0.8 seconds and doubles, or is
    /// what the provider asks for, up to 60. Default: 2.
    pub max_retries: Option<u32>,
    /// The most calls that one node makes to it at once, over all its models. Others wait, and owners take turns.
    /// Default: no limit.
    pub max_concurrent: Option<NonZeroU32>,
    /// What `openai-chat` calls the output limit. Default: `max_completion_tokens` for OpenAI and
    /// Azure, and `max_tokens` elsewhere.
    pub max_tokens_field: Option<MaxTokensField>,
}

/// The protocols that providers speak.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Api {
    /// Anthropic Messages.
    Anthropic,
    /// OpenAI Chat Completions, which most other servers speak too.
    OpenaiChat,
    /// OpenAI Responses.
    OpenaiResponses,
    /// Google's Gemini API.
    Gemini,
    /// Not a model: it replays the `steps` in the model's settings.
    Scripted,
}

/// The clouds whose credentials the server can find.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cloud {
    /// Amazon Bedrock.
    Aws,
    /// Google's Vertex AI.
    Google,
    /// Azure, with Microsoft Entra ID.
    Azure,
}

/// The two names of the output limit in Chat Completions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}

/// A model's settings. Nothing is sent to the provider for one that is not set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModelOptions {
    /// The model, as `provider:model`.
    pub name: Option<String>,
    /// How random the reply is. Many reasoning models refuse it.
    pub temperature: Option<f64>,
    /// Samples only from this much of the probability mass.
    pub top_p: Option<f64>,
    /// The most tokens in a reply, reasoning included. Default: none, but the Anthropic API needs
    /// one and gets 32,000 for Claude and 4,096 for another model, or a quarter of a smaller window.
    pub max_tokens: Option<NonZeroU32>,
    /// The most tokens in a request. Default: the model's, if it is a known one.
    pub context_window: Option<NonZeroU32>,
    /// Asks Claude to think, and OpenAI's and Gemini's models to show their reasoning. `false` asks Claude and Gemini
    /// to think as little as they can. For `openai-chat`, put the server's own switch in `extra_body`. Default: as the
    /// model does.
    pub thinking: Option<bool>,
    /// The most tokens to think for, on Gemini and on Claude up to 4.6. If it is not below `max_tokens`, Claude gets
    /// half of that. On the Anthropic API, the default `max_tokens` is at least 4,096 more than it.
    pub thinking_budget: Option<u32>,
    /// How hard to reason, in the provider's own word, such as `low` or `high`.
    pub effort: Option<String>,
    /// The kinds of media that it takes. Others are swapped for a note. An image over 8,000 pixels or the provider's
    /// size limit goes as a JPEG of up to 2,048 pixels. Default: all that the API has.
    pub media: Option<Vec<MediaKind>>,
    /// Whether the provider can hold a reply to a JSON Schema. Default: true for known models that can.
    pub structured_output: Option<bool>,
    /// Whether it can be made to call a tool. Default: true for known models that can.
    pub forced_tool_choice: Option<bool>,
    /// Tools that the provider runs itself: `web_search`, `web_fetch`, or a definition in its API's terms.
    /// `openai-chat` takes only definitions, and a cloud may not offer every tool. Summaries and graders get none.
    pub server_tools: Option<Vec<ServerTool>>,
    /// Sent with every request, over the provider's.
    pub headers: IndexMap<String, Secret>,
    /// More fields for the request's body. They are merged at any depth over those that the server writes, and `null`
    /// removes one. `/agents` hides the values, and errors hide texts of 8 bytes or more.
    pub extra_body: Object,
    /// For the `scripted` provider: the replies, in order. In texts and arguments, `{input}` is the user's last
    /// message, and `{results}` the results of the step before.
    pub steps: Option<Vec<Step>>,
    /// For the `scripted` provider: seconds between words. Default: 0.
    pub pace: Option<Seconds>,
}

/// What a message can hold beside text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MediaKind {
    Image,
    Pdf,
    Audio,
    Video,
}

impl ModelOptions {
    /// These settings with those of `over` on top, key by key.
    pub fn merge(self, over: &Self) -> Self {
        let over = over.clone();
        Self {
            name: over.name.or(self.name),
            temperature: over.temperature.or(self.temperature),
            top_p: over.top_p.or(self.top_p),
            max_tokens: over.max_tokens.or(self.max_tokens),
            context_window: over.context_window.or(self.context_window),
            thinking: over.thinking.or(self.thinking),
            thinking_budget: over.thinking_budget.or(self.thinking_budget),
            effort: over.effort.or(self.effort),
            media: over.media.or(self.media),
            structured_output: over.structured_output.or(self.structured_output),
            forced_tool_choice: over.forced_tool_choice.or(self.forced_tool_choice),
            server_tools: over.server_tools.or(self.server_tools),
            headers: self.headers.into_iter().chain(over.headers).collect(),
            extra_body: self.extra_body.into_iter().chain(over.extra_body).collect(),
            steps: over.steps.or(self.steps),
            pace: over.pace.or(self.pace),
        }
    }

    pub fn asks_to_think(&self) -> bool {
        self.thinking.unwrap_or(self.thinking_budget.is_some())
    }

    /// What is wrong with them, whichever model they are for.
    pub fn faults(&self) -> Vec<OptionFault> {
        header_map(&self.headers).err().into_iter().collect()
    }
}

impl ModelOptions {
    /// Those that are set, as JSON. Gateways take their keys in `extra_body`, so only its names are there.
    pub(super) fn to_record(&self, max_tokens: Option<u64>) -> String {
        let Ok(Value::Object(mut options)) = serde_json::to_value(self) else { return "{}".to_owned() };
        options.insert("max_tokens".to_owned(), max_tokens.into());
        options.insert("extra_body".to_owned(), self.extra_body.keys().map(|name| (name.clone(), "***")).collect());
        options.retain(|_, value| !value.is_null() && value.as_object().is_none_or(|fields| !fields.is_empty()));
        Value::Object(options).to_string()
    }
}
