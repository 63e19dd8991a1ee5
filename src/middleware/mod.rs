//! The rings of the onion, one module each.

mod approvals;
mod async_subagents;
mod filesystem;
mod memory;
mod patch_tool_calls;
mod prompt_caching;
mod response_cache;
mod scripting;
mod skills;
mod structured_response;
mod subagents;
mod summarization;
mod text;
mod todos;
mod tool_exclusion;

pub(crate) use approvals::{Approvals, InterruptOptions};
pub(crate) use async_subagents::{AsyncSubagent, AsyncSubagentOptions, AsyncSubagents, is_news};
pub(crate) use filesystem::{Filesystem, FilesystemOptions};
pub(crate) use memory::Memory;
pub(crate) use patch_tool_calls::PatchToolCalls;
pub(crate) use prompt_caching::PromptCaching;
pub(crate) use response_cache::ResponseCache;
pub(crate) use scripting::{Condition, ScriptFault};
#[cfg(any(test, fuzzing))]
pub(crate) use skills::manifest::Manifest;
pub(crate) use skills::{SkillSurvey, Skills};
pub(crate) use structured_response::{StructuredResponse, StructuredResponseOptions};
pub(crate) use subagents::{Delegate, FileAccess, Refusing, Roster, SubagentMode, Subagents};
pub(crate) use summarization::{Summarization, SummarizationOptions};
pub(crate) use todos::{TodoList, TodoListOptions};
pub(crate) use tool_exclusion::ToolExclusion;
