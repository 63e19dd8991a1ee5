//! What a model is asked, before an adapter puts it in a provider's terms.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{
    Model, UsageLog,
    schema::{PlainNames, portable},
};
use crate::{domain::RunInfo, thread::Message};

/// One model call. It is cheap to clone, since the large parts are shared.
#[derive(Clone)]
#[non_exhaustive]
pub struct ModelRequest {
    /// Who is asked.
    pub model: Arc<dyn Model>,
    /// The system prompt in parts, none of them empty. Joined by blank lines, they are its text.
    pub system: Vec<PromptPart>,
    /// The conversation.
    pub messages: Vec<Arc<Message>>,
    /// The tools on offer.
    pub tools: Vec<Arc<ToolSpec>>,
    /// The reply must call one of the tools.
    pub must_call_tool: bool,
    /// The reply's text must be JSON that fits this schema.
    pub response_schema: Option<Arc<Value>>,
    /// Mark cache breakpoints, on an API that has them.
    pub(crate) cache: Option<CacheTtl>,
    /// The whole conversation, however `messages` has been cut. New call ids must differ from its.
    pub(crate) transcript: Arc<Vec<Arc<Message>>>,
    /// Offer the model's `server_tools`. A call for a summary or a grade goes without.
    pub(crate) with_server_tools: bool,
    pub(crate) usage_log: UsageLog,
    /// For a provider whose key or headers vary by run.
    pub(crate) run: Option<Arc<RunInfo>>,
}

impl ModelRequest {
    /// A request without a system prompt or tools.
    pub fn new(model: Arc<dyn Model>, messages: Vec<Arc<Message>>) -> Self {
        Self {
            model,
            system: Vec::new(),
            messages,
            tools: Vec::new(),
            must_call_tool: false,
            response_schema: None,
            cache: None,
            transcript: Arc::default(),
            with_server_tools: false,
            usage_log: UsageLog::default(),
            run: None,
        }
    }

    /// How a tool's parameters are renamed, for a provider that is strict about names.
    pub(super) fn plain_names(&self, tool: &str) -> Option<&PlainNames> {
        self.tools.iter().find(|spec| spec.name == tool)?.plain_names.as_deref()
    }

    /// Roughly how many bytes it comes to.
    pub(crate) fn weight(&self) -> usize {
        let system = self.system.iter().map(|part| part.text.len());
        system.chain(self.messages.iter().map(|message| message.weight())).sum()
    }
}

/// A part of a system prompt.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PromptPart {
    /// Its text.
    pub text: Arc<str>,
    /// It is the agent's memory, which changes most often and so is cached apart from the rest.
    pub(crate) memory: bool,
}

impl PromptPart {
    /// A part with this text.
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), memory: false }
    }
}

/// How long a provider keeps a cached prefix.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) enum CacheTtl {
    #[default]
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    OneHour,
}

/// A tool, as a model is told of it.
#[derive(Debug, Clone)]
pub struct ToolSpec {
    name: String,
    description: String,
    parameters: Value,
    /// In the form that providers take.
    parameters_json: Box<RawValue>,
    plain_names: Option<Box<PlainNames>>,
}

impl ToolSpec {
    /// `parameters` is the JSON Schema of the arguments. It is serialized here, once.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        let portable = portable(&parameters);
        let parameters_json = serde_json::value::to_raw_value(&portable).unwrap_or_default();
        let plain_names = PlainNames::of(&portable).map(Box::new);
        Self { name: name.into(), description: description.into(), parameters, parameters_json, plain_names }
    }

    /// What the model calls it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it does, and when to use it.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The JSON Schema of its arguments.
    pub fn parameters(&self) -> &Value {
        &self.parameters
    }

    pub(crate) fn parameters_json(&self) -> &RawValue {
        &self.parameters_json
    }

    /// The same, with only the names that Anthropic takes.
    pub(super) fn plainly_named_parameters(&self) -> &RawValue {
        self.plain_names.as_ref().map_or(&self.parameters_json, |names| &names.parameters)
    }
}
