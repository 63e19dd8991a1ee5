//! Tools that the config declares: HTTP, command, Python, client and MCP. And those that only wait.

mod body;
mod command;
mod declared;
mod http;
mod intake;
mod mcp;
mod options;
mod python;
mod request_body;
mod saving;
mod waiting;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[cfg(any(test, fuzzing))]
pub(crate) use self::mcp::check_mcp_answer;
pub(crate) use self::{
    mcp::McpServerOptions,
    options::ToolOptions,
    waiting::{RunTools, built_in},
};
use crate::{
    agent::{ToolEffect, ToolError},
    base::{OptionFault, Secret, header},
    domain::{Template, Unfilled},
    model::portable_name,
};

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const DEFAULT_OUTPUT_BYTES: usize = 10 << 20;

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

/// Refuses a name that some provider would.
pub(crate) fn check_tool_name(name: &str) -> Result<(), String> {
    if portable_name(name) != name {
        return Err(
            "a tool's name is up to 64 letters, digits, `_` and `-`, and starts with a letter or `_`".to_owned()
        );
    }
    Ok(())
}

impl From<Unfilled> for ToolError {
    fn from(cause: Unfilled) -> Self {
        Self::Failed(format!("The tool did not run: {cause}."))
    }
}

/// Collects every fault of one entry.
#[derive(Default)]
struct Faults(Vec<OptionFault>);

impl Faults {
    fn add(&mut self, field: &str, message: impl Into<String>) {
        self.0.push(OptionFault::new(field, message));
    }

    fn check<T>(&mut self, field: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(field, message)).ok()
    }

    fn templates(&mut self, field: &str, texts: &IndexMap<String, Secret>, names: &[&str]) -> Vec<(String, Template)> {
        let parsed = texts.iter().filter_map(|(key, text)| {
            Some((key.clone(), self.check(&format!("{field}.{key}"), Template::parse(text.expose(), names))?))
        });
        parsed.collect()
    }

    fn leave_authorization_out(&mut self, field: &str, headers: &IndexMap<String, Secret>) {
        for name in headers.keys().filter(|name| name.eq_ignore_ascii_case("authorization")) {
            self.add(&format!("{field}.{name}"), "each person's own token is sent as this header; remove it");
        }
    }

    fn headers(&mut self, field: &str, headers: &IndexMap<String, Secret>, names: &[&str]) -> Vec<(String, Template)> {
        for (name, value) in headers {
            self.check(&format!("{field}.{name}"), header(name, value.expose()).map_err(|fault| fault.message));
        }
        self.templates(field, headers, names)
    }
}
