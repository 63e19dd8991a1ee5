//! The entries of a `middleware:` list.
//!
//! A new kind of ring needs a variant here, its name below, and an arm in `compile::rings`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Located;
use crate::middleware::{
    FilesystemOptions, PromptCaching, StructuredResponseOptions, SummarizationOptions, TodoListOptions,
};

pub(crate) type RingEntry = Located<RingOptions>;

/// A middleware with its options.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "Middleware")]
pub(crate) enum RingOptions {
    /// The `write_todos` tool.
    #[serde(alias = "TodoListMiddleware")]
    TodoList(TodoListOptions),
    /// The list of skills in the prompt.
    #[serde(alias = "SkillsMiddleware")]
    Skills {},
    /// The file tools, permissions and eviction.
    #[serde(alias = "FilesystemMiddleware")]
    Filesystem(FilesystemOptions),
    /// The `task` tool.
    #[serde(alias = "SubAgentMiddleware")]
    SubAgent {},
    /// Keeps requests inside the model's window.
    #[serde(alias = "SummarizationMiddleware")]
    Summarization(Box<SummarizationOptions>),
    /// Answers calls that were left without a result.
    #[serde(alias = "PatchToolCallsMiddleware")]
    PatchToolCalls {},
    /// The tools for background tasks.
    #[serde(alias = "AsyncSubAgentMiddleware")]
    AsyncSubAgent {},
    /// Holds the answer to `response_format`.
    #[serde(alias = "StructuredResponseMiddleware")]
    StructuredResponse(StructuredResponseOptions),
    /// Hides the profile's `excluded_tools`.
    #[serde(alias = "ToolExclusionMiddleware")]
    ToolExclusion {},
    /// Cache breakpoints, on the Anthropic API.
    #[serde(alias = "PromptCachingMiddleware")]
    PromptCaching(PromptCaching),
    /// The memory files in the prompt.
    #[serde(alias = "MemoryMiddleware")]
    Memory {},
    /// Answers repeated model requests from the database.
    #[serde(alias = "ResponseCacheMiddleware")]
    ResponseCache {},
    /// Pauses for approvals.
    #[serde(alias = "HumanInTheLoopMiddleware")]
    HumanInTheLoop {},
    /// One that a Rust program has registered, or else a misspelling.
    #[serde(other)]
    #[schemars(skip)]
    Registered,
}

impl RingEntry {
    /// Its name in stacks and graphs. No two rings of a stack have the same one.
    pub fn name(&self) -> String {
        let stem = match &self.value {
            RingOptions::TodoList(_) => "TodoList",
            RingOptions::Skills {} => "Skills",
            RingOptions::Filesystem(_) => "Filesystem",
            RingOptions::SubAgent {} => "SubAgent",
            RingOptions::Summarization(_) => "Summarization",
            RingOptions::PatchToolCalls {} => "PatchToolCalls",
            RingOptions::AsyncSubAgent {} => "AsyncSubAgent",
            RingOptions::StructuredResponse(_) => "StructuredResponse",
            RingOptions::ToolExclusion {} => "ToolExclusion",
            RingOptions::PromptCaching(_) => "PromptCaching",
            RingOptions::Memory {} => "Memory",
            RingOptions::ResponseCache {} => "ResponseCache",
            RingOptions::HumanInTheLoop {} => "HumanInTheLoop",
            RingOptions::Registered => return self.node.head().value,
        };
        format!("{stem}Middleware")
    }
}

/// What the spellings of one ring's name have in common: `TodoListMiddleware` and `todo_list`, say.
pub(crate) fn ring_key(name: &str) -> String {
    name.strip_suffix("Middleware").unwrap_or(name).replace('_', "").to_lowercase()
}
