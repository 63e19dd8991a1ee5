//! The entries of a `middleware:` list.
//!
//! A new kind of ring needs a variant here, its name below, and an arm in `compile::optional`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Located;
use crate::middleware::{
    ContextEditing, FilesystemOptions, ModelCallLimitOptions, ModelFallbackOptions, ModelRetryOptions, PiiOptions,
    PromptCaching, RubricOptions, ScriptOptions, StructuredResponseOptions, SummarizationOptions, TodoListOptions,
    ToolCallLimitOptions, ToolRetryOptions, ToolSearch, WebhookRingOptions,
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
    /// Caps model calls.
    #[serde(alias = "ModelCallLimitMiddleware")]
    ModelCallLimit(ModelCallLimitOptions),
    /// Caps tool calls. It may be listed once for each tool.
    #[serde(alias = "ToolCallLimitMiddleware")]
    ToolCallLimit(ToolCallLimitOptions),
    /// Makes a failed model call again.
    #[serde(alias = "ModelRetryMiddleware")]
    ModelRetry(ModelRetryOptions),
    /// Makes a failed tool call again.
    #[serde(alias = "ToolRetryMiddleware")]
    ToolRetry(ToolRetryOptions),
    /// Asks other models when the agent's own fails.
    #[serde(alias = "ModelFallbackMiddleware")]
    ModelFallback(ModelFallbackOptions),
    /// Takes personal data out of messages. It may be listed once for each type.
    #[serde(alias = "PIIMiddleware")]
    Pii(PiiOptions),
    /// Clears old tool results from long requests.
    #[serde(alias = "ContextEditingMiddleware")]
    ContextEditing(ContextEditing),
    /// Hides tools until the model searches for them.
    #[serde(alias = "ToolSearchMiddleware")]
    ToolSearch(ToolSearch),
    /// Has the work graded against the state's `rubric`.
    #[serde(alias = "RubricMiddleware")]
    Rubric(RubricOptions),
    /// Your own hooks, in Rhai.
    Script(ScriptOptions),
    /// Your own hooks, answered over HTTP.
    Webhook(WebhookRingOptions),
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
            RingOptions::ToolCallLimit(ToolCallLimitOptions { tool_name: Some(tool), .. }) => {
                return format!("ToolCallLimitMiddleware[{tool}]");
            }
            RingOptions::ModelCallLimit(_) => "ModelCallLimit",
            RingOptions::ToolCallLimit(_) => "ToolCallLimit",
            RingOptions::ModelRetry(_) => "ModelRetry",
            RingOptions::ToolRetry(_) => "ToolRetry",
            RingOptions::ModelFallback(_) => "ModelFallback",
            RingOptions::ContextEditing(_) => "ContextEditing",
            RingOptions::ToolSearch(_) => "ToolSearch",
            RingOptions::Rubric(_) => "Rubric",
            RingOptions::Pii(options) => return format!("PIIMiddleware[{}]", options.pii_type),
            RingOptions::Script(ScriptOptions { name, .. }) | RingOptions::Webhook(WebhookRingOptions { name, .. }) => {
                return name.clone();
            }
            RingOptions::Registered => return self.node.head().value,
        };
        format!("{stem}Middleware")
    }

    /// Whether it is a guard that every subagent below its agent has too.
    pub fn applies_to_subagents(&self) -> bool {
        match &self.value {
            RingOptions::Pii(options) => options.apply_to_subagents,
            RingOptions::Script(options) => options.apply_to_subagents,
            RingOptions::Webhook(options) => options.apply_to_subagents,
            _ => false,
        }
    }
}

/// What the spellings of one ring's name have in common: `TodoListMiddleware` and `todo_list`, say.
pub(crate) fn ring_key(name: &str) -> String {
    name.strip_suffix("Middleware").unwrap_or(name).replace('_', "").to_lowercase()
}
