//! Models: the trait, and one adapter for each provider API.

mod api;
mod arguments;
mod catalog;
#[cfg(any(test, fuzzing))]
pub(crate) mod checks;
mod cloud;
mod conversation;
mod dialect;
mod draft;
mod endpoint;
mod extra_body;
mod failure;
mod frames;
mod media;
mod options;
mod presets;
mod prices;
mod providers;
mod reader;
mod remote;
mod request;
mod run_headers;
mod scaling;
mod schema;
mod scripted;
mod server_tools;
mod sse;
mod usage_log;

use std::sync::Arc;

use async_trait::async_trait;
pub(crate) use catalog::{Abilities, abilities, warnings};
pub(crate) use conversation::{digest, portable_name};
pub(crate) use media::Attachment;
pub(crate) use options::*;
pub(crate) use prices::Price;
pub(crate) use providers::{BuiltModel, ModelSpec, Providers, SpecError};
pub use request::*;
pub(crate) use schema::set_property;
pub(crate) use scripted::{Scripted, Step};
use serde_json::Value;
pub(crate) use usage_log::UsageLog;

use crate::thread::{Delta, Message};

/// Something that writes replies.
#[async_trait]
pub trait Model: Send + Sync {
    /// What it is and what it can take.
    fn info(&self) -> &ModelInfo;

    /// Writes one reply, an AI message, and passes each piece to `stream` as it comes. If it passes none, clients get
    /// the reply whole. A panic fails the call as [`ModelErrorKind::Refused`].
    async fn complete(&self, request: &ModelRequest, stream: &mut dyn ReplyStream) -> Result<Message, ModelError>;
}

/// Takes a reply piece by piece. It never blocks.
pub trait ReplyStream: Send {
    /// The next piece.
    fn push(&mut self, delta: Delta);

    /// The pieces so far are void, and the reply starts again.
    fn restart(&mut self);

    /// The call has failed, and is sent again after this pause.
    #[doc(hidden)]
    fn retrying(&mut self, _error: &ModelError, _pause: std::time::Duration) {}
}

/// For a reply that nobody watches being written, such as a summary.
pub(crate) struct Unwatched;

impl ReplyStream for Unwatched {
    fn push(&mut self, _: Delta) {}

    fn restart(&mut self) {}
}

/// Facts about a model.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The provider's name in the config.
    pub provider: String,
    /// The model's name at that provider.
    pub name: String,
    /// How many tokens a request may have, if that is known.
    pub context_window: Option<u64>,
    /// The output limit that requests ask for, if any.
    pub max_output_tokens: Option<u64>,
    /// For estimating the size of a request.
    pub chars_per_token: f64,
    /// Whether it honours [`ModelRequest::response_schema`].
    pub native_structured_output: bool,
    /// Whether it honours [`ModelRequest::must_call_tool`].
    pub forced_tool_choice: bool,
    /// Its API takes only some response schemas.
    pub(crate) needs_closed_schemas: bool,
    /// Its options, as the JSON that a recorded request shows.
    pub(crate) settings: Arc<str>,
}

impl ModelInfo {
    /// A model of which nothing is known but its name.
    pub fn new(provider: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            provider: provider.into(),
            name: name.into(),
            context_window: None,
            max_output_tokens: None,
            chars_per_token: 4.0,
            native_structured_output: false,
            forced_tool_choice: false,
            needs_closed_schemas: false,
            settings: "{}".into(),
        }
    }

    /// Whether the provider can hold a reply to this schema.
    pub(crate) fn can_enforce(&self, schema: &Value) -> bool {
        self.native_structured_output && (!self.needs_closed_schemas || schema::for_anthropic(schema).is_some())
    }

    /// As `provider:model`.
    pub(crate) fn full_name(&self) -> String {
        format!("{}:{}", self.provider, self.name)
    }
}

/// A model call that gave no reply. Clients read the message, so it holds no secret.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// What could be done about it.
    pub kind: ModelErrorKind,
    /// What happened.
    pub message: String,
    /// What to change in the setup, where the provider's answer shows that.
    pub(crate) remedy: Option<&'static str>,
    /// The provider is up, and its model happened to write nothing of use.
    pub(crate) is_fluke: bool,
}

/// The ways in which a model call fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// The same request may work later.
    Transient,
    /// The request is too long for the model.
    ContextOverflow,
    /// The same request will fail again.
    Refused,
}

impl ModelError {
    /// An error of this kind.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy: None, is_fluke: false }
    }
}

#[cfg(test)]
mod tests;
