//! Tools that the config declares: HTTP, command and MCP.

mod command;
mod http;
mod mcp;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
pub(crate) use mcp::McpServerOptions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::{command::CommandOptions, http::HttpOptions};
use crate::{
    agent::{Runtime, Schema, Tool, ToolEffect, ToolError, ToolOutput},
    model::{OptionFault, ToolSpec},
    thread::Object,
};

/// A tool that calls a URL or runs a program.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolOptions {
    /// What it does and when to use it, for the model.
    pub description: String,
    /// The JSON Schema of its arguments, an object. Default: it takes none.
    pub parameters: Option<Object>,
    /// The request that it makes.
    pub http: Option<HttpOptions>,
    /// The program that it runs.
    pub command: Option<CommandOptions>,
    /// A call that a crash caught in flight is sent again, under the same key. Default: false.
    #[serde(default)]
    pub idempotent: bool,
    /// What happens to such a call if the tool is not idempotent. Default: `report`.
    #[serde(default)]
    pub on_unknown: OnUnknown,
    /// Its calls do not overlap with those of other serial tools in the run. Default: false.
    #[serde(default)]
    pub serial: bool,
}

/// What to do about a call that may or may not have had its effect.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnUnknown {
    /// Tell the model that the outcome is unknown.
    #[default]
    Report,
    /// Ask a person whether to send it again.
    Ask,
}

impl OnUnknown {
    fn effect(self, idempotent: bool) -> ToolEffect {
        match self {
            _ if idempotent => ToolEffect::Idempotent,
            Self::Report => ToolEffect::Unrepeatable,
            Self::Ask => ToolEffect::AskToRepeat,
        }
    }
}

impl ToolOptions {
    /// Relative paths start from `folder`, that of the config file. A fault in the name has no field.
    pub fn build(&self, name: &str, folder: &Path) -> Result<Arc<dyn Tool>, Vec<OptionFault>> {
        Err(vec![OptionFault::new("", "tools are still being written")])
    }
}
