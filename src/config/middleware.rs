//! The entries of a `middleware:` list.
//!
//! A new kind of middleware needs a variant here, its name below, and an arm in `compile::middleware`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Located;
use crate::middleware::{
    ContextEditing, FilesystemOptions, InterpreterOptions, ModelCallLimitOptions, ModelFallbackOptions,
    ModelRetryOptions, PiiOptions, PromptCaching, PythonHookOptions, RubricOptions, ScriptOptions,
    StructuredResponseOptions, SummarizationOptions, TodoListOptions, ToolCallLimitOptions, ToolRetryOptions,
    ToolSearch, WebhookHookOptions,
};

pub(crate) type MiddlewareEntry = Located<MiddlewareOptions>;

/// A middleware with its options.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "Middleware")]
pub(crate) enum MiddlewareOptions {
    /// The `write_todos` tool. A subagent has it only if it lists it.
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
    /// Answers calls that new input left without a result. Its error says whether the call may have had its effect.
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
    /// Cache breakpoints, on the Anthropic API. Claude on OpenRouter gets one for the whole request.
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
    /// Caps model calls. An approval or a restart does not reset the count, and a retry does not add to it.
    #[serde(alias = "ModelCallLimitMiddleware")]
    ModelCallLimit(ModelCallLimitOptions),
    /// Caps tool calls. It may be listed once for each tool. Nobody is asked to approve a call that is over a limit.
    #[serde(alias = "ToolCallLimitMiddleware")]
    ToolCallLimit(ToolCallLimitOptions),
    /// Makes a failed model call again.
    #[serde(alias = "ModelRetryMiddleware")]
    ModelRetry(ModelRetryOptions),
    /// Makes a failed tool call again. It never does after bad arguments, a refusal, or an HTTP 3xx or 4xx other than
    /// 408 and 429.
    #[serde(alias = "ToolRetryMiddleware")]
    ToolRetry(ToolRetryOptions),
    /// Asks other models when the agent's own fails. Every call starts with the agent's own again.
    #[serde(alias = "ModelFallbackMiddleware")]
    ModelFallback(ModelFallbackOptions),
    /// Takes personal data out of messages. It may be listed once for each type.
    #[serde(alias = "PIIMiddleware")]
    Pii(PiiOptions),
    /// Clears old tool results from long requests.
    #[serde(alias = "ContextEditingMiddleware")]
    ContextEditing(ContextEditing),
    /// Hides tools until the model searches for them. A search gives the five best matches.
    #[serde(alias = "ToolSearchMiddleware")]
    ToolSearch(ToolSearch),
    /// Has the work graded against the state's `rubric`.
    #[serde(alias = "RubricMiddleware")]
    Rubric(RubricOptions),
    /// The `eval` tool, which runs JavaScript that calls tools and subagents.
    #[serde(alias = "InterpreterMiddleware", alias = "CodeInterpreterMiddleware")]
    Interpreter(InterpreterOptions),
    /// Your own hooks, in Rhai.
    Script(ScriptOptions),
    /// Your own hooks, answered over HTTP.
    Webhook(WebhookHookOptions),
    /// Your own hooks, in Python.
    Python(PythonHookOptions),
    /// One that a Rust program has registered, or else a misspelling.
    #[serde(other)]
    #[schemars(skip)]
    Registered,
}

impl MiddlewareEntry {
    /// Its name in stacks and graphs. No two middleware of a stack have the same one.
    pub fn name(&self) -> String {
        let stem = match &self.value {
            MiddlewareOptions::TodoList(_) => "TodoList",
            MiddlewareOptions::Skills {} => "Skills",
            MiddlewareOptions::Filesystem(_) => "Filesystem",
            MiddlewareOptions::SubAgent {} => "SubAgent",
            MiddlewareOptions::Summarization(_) => "Summarization",
            MiddlewareOptions::PatchToolCalls {} => "PatchToolCalls",
            MiddlewareOptions::AsyncSubAgent {} => "AsyncSubAgent",
            MiddlewareOptions::StructuredResponse(_) => "StructuredResponse",
            MiddlewareOptions::ToolExclusion {} => "ToolExclusion",
            MiddlewareOptions::PromptCaching(_) => "PromptCaching",
            MiddlewareOptions::Memory {} => "Memory",
            MiddlewareOptions::ResponseCache {} => "ResponseCache",
            MiddlewareOptions::HumanInTheLoop {} => "HumanInTheLoop",
            MiddlewareOptions::ToolCallLimit(ToolCallLimitOptions { tool_name: Some(tool), .. }) => {
                return format!("ToolCallLimitMiddleware[{tool}]");
            }
            MiddlewareOptions::ModelCallLimit(_) => "ModelCallLimit",
            MiddlewareOptions::ToolCallLimit(_) => "ToolCallLimit",
            MiddlewareOptions::ModelRetry(_) => "ModelRetry",
            MiddlewareOptions::ToolRetry(_) => "ToolRetry",
            MiddlewareOptions::ModelFallback(_) => "ModelFallback",
            MiddlewareOptions::ContextEditing(_) => "ContextEditing",
            MiddlewareOptions::ToolSearch(_) => "ToolSearch",
            MiddlewareOptions::Rubric(_) => "Rubric",
            MiddlewareOptions::Interpreter(_) => "Interpreter",
            MiddlewareOptions::Pii(options) => return format!("PIIMiddleware[{}]", options.pii_type),
            MiddlewareOptions::Script(ScriptOptions { name, .. })
            | MiddlewareOptions::Webhook(WebhookHookOptions { name, .. })
            | MiddlewareOptions::Python(PythonHookOptions { name, .. }) => {
                return name.clone();
            }
            MiddlewareOptions::Registered => return self.node.head().value,
        };
        format!("{stem}Middleware")
    }

    /// Whether it is a guard that every subagent below its agent has too.
    pub fn applies_to_subagents(&self) -> bool {
        match &self.value {
            MiddlewareOptions::Pii(options) => options.apply_to_subagents,
            MiddlewareOptions::Script(options) => options.apply_to_subagents,
            MiddlewareOptions::Webhook(options) => options.apply_to_subagents,
            MiddlewareOptions::Python(options) => options.apply_to_subagents,
            _ => false,
        }
    }
}

/// What the spellings of one middleware's name have in common: `TodoListMiddleware` and `todo_list`, say.
pub(crate) fn middleware_key(name: &str) -> String {
    name.strip_suffix("Middleware").unwrap_or(name).replace('_', "").to_lowercase()
}
