//! The options of summarization.

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, value},
};

/// When and how older turns are condensed. The thread keeps every message whatever is set here.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct SummarizationOptions {
    /// Summarize once a request reaches this size, or any of these sizes. All parts of one size must be reached.
    /// Default: `{fraction: 0.85}`, or `{tokens: 170000}` if the model's window is unknown.
    pub trigger: Option<Trigger>,
    /// How much of the newest conversation stays as it is. It takes one part. Default: `{fraction: 0.1}`, or
    /// `{messages: 6}` if the window is unknown.
    pub keep: Option<Size>,
    /// The model that writes summaries, as `provider:model`. A transcript that is too long for it loses its middle.
    /// Default: the agent's.
    pub model: Option<String>,
    /// What that model is asked to do with the transcript. Default: a built-in prompt.
    pub summary_prompt: Option<String>,
    /// When long arguments of old `write_file` and `edit_file` calls are left out of requests.
    pub truncate_args: TruncateArgsOptions,
    /// Offer the tool `compact_conversation`, with which the model may summarize once half the trigger is reached.
    /// Default: false.
    pub compact_tool: bool,
}

/// The shortening of old arguments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct TruncateArgsOptions {
    /// Default: `{fraction: 0.85}`, or `{messages: 20}` if the window is unknown.
    pub trigger: Option<Trigger>,
    /// What is spared. Default: `{fraction: 0.1}`, or `{messages: 20}` if the window is unknown.
    pub keep: Option<Size>,
    /// Longer strings are cut to their first 20 characters. Null turns this off. Default: 2,000 characters.
    pub max_length: Option<usize>,
}

impl Default for TruncateArgsOptions {
    fn default() -> Self {
        Self { trigger: None, keep: None, max_length: Some(2_000) }
    }
}

/// A size of conversation. A trigger is reached when all its parts are; `keep` takes one part.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "ConversationSize")]
pub(crate) struct Size {
    /// Estimated tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// Messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<usize>,
    /// A share of the model's context window, above 0 and at most 1. The window must be known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fraction: Option<f64>,
}

/// One size, or a list of which any is enough.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "SummarizationTrigger")]
pub(crate) enum Trigger {
    One(Size),
    Any(Vec<Size>),
}

/// By hand, because a derived untagged enum hides which field is at fault.
impl<'de> Deserialize<'de> for Trigger {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Trigger;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a size such as `{tokens: 100000}`, or a list of them")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Trigger, A::Error> {
                Size::deserialize(value::MapAccessDeserializer::new(map)).map(Trigger::One)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Trigger, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(list)).map(Trigger::Any)
            }
        }

        input.deserialize_any(Visitor)
    }
}
