//! What the config can say about an agent and its subagents.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Either, Joined, Located, MiddlewareEntry, MiddlewareOptions, Named, ProgramFile, Prompt};
use crate::{
    base::{Object, Seconds},
    files::{BackendOptions, PermissionRule},
    middleware::{AsyncSubagentOptions, FileAccess, InterruptOptions, RunCondition, SubagentMode},
    model::ModelOptions,
    thread::{Budget, Reducer},
};

pub(crate) type AgentConfig = Joined<MainAgent, Behaviour>;
pub(crate) type SubagentConfig = Joined<Delegation, Behaviour>;
pub(crate) type ModelChoice = Located<Either<String, ModelOptions>>;
pub(crate) type ToolEntry = Located<Either<String, ToolWithCondition>>;

/// What only a main agent has. Its subagents work within it.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct MainAgent {
    /// Other models that a run may pick with `context.model`, each written as `model` is. Without `model`, the first is
    /// the default. A background task whose own `models` lack the choice uses its `model`. Without `models`,
    /// `context.model` is an ordinary field.
    pub models: Vec<ModelChoice>,
    /// Where its files live. Default: in the thread's state.
    pub backend: Located<BackendOptions>,
    /// Files whose text ends the system prompt, without its HTML comments. They are read again for each new input.
    pub memory: Located<Vec<String>>,
    /// Agents, on this server or another, that it can start tasks on in the background.
    pub async_subagents: Vec<Located<AsyncSubagentOptions>>,
    /// Further state keys, by name. Names that start with `_` are reserved.
    pub state: Named<StateKeyOptions>,
    /// The JSON Schema that a run's context must fit. A run whose context does not fit gets 422.
    pub context_schema: Option<Located<Object>>,
    /// How many levels of subagents there may be, from 0 to 5. Default: 1, so that a subagent has no `task`.
    pub max_depth: Option<Located<u8>>,
    /// How many subagents of one run may work at once, at each depth, and how many background tasks
    /// of one thread. Default: 16.
    pub max_concurrent: Option<NonZeroU32>,
    /// A run may bring tools of its own, in `tools`, which its client runs. They may be in OpenAI's form too. Default:
    /// false, so that field is ignored.
    pub client_tools: bool,
    /// Log each step's input and state change, its subagents' too. The log then holds whole conversations. Default:
    /// false.
    pub debug: bool,
}

/// What main agents and subagents both have.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Behaviour {
    /// What it is for. A subagent needs one, since its parent chooses by it.
    pub description: Option<String>,
    /// `provider:model`, or a mapping with that as `name` and the model's settings. A bare `claude-…`, `gpt-…` or
    /// `gemini-…` implies its provider.
    pub model: Option<ModelChoice>,
    /// Makes it a workflow: one file of JavaScript that runs in place of a model. `model` is then only for its
    /// subagents to inherit, and keys that only a model can use, such as `system_prompt`, are faults.
    pub program: Option<ProgramFile>,
    /// The start of its system prompt: the text, or `{file: PATH}`. No variable is expanded in such a file.
    pub system_prompt: Option<Prompt>,
    /// Sent after each input's last message, with `{date}`, `{time}` and the run's variables filled in. The first two
    /// look like `2027-01-31` and `14:05`. The latest such prompt is still sent after a summary.
    pub run_prompt: Option<Located<Prompt>>,
    /// The IANA time zone of `{date}` and `{time}`. Default: its parent's, or UTC.
    pub timezone: Option<Located<String>>,
    /// Names of tools and of MCP servers, and `ask_user` and `sleep` if it is to have them. A tool of your own with
    /// either name replaces the built-in one. The file tools are always there.
    pub tools: Option<Vec<ToolEntry>>,
    /// Rules for the file tools. The first that matches decides.
    pub permissions: Option<Located<Vec<PermissionRule>>>,
    /// The tools whose calls need a person's decision.
    pub interrupt_on: Option<Named<Either<bool, InterruptOptions>>>,
    /// Directories of skills. A later one wins, and one that does not exist has none.
    pub skills: Option<Located<Vec<String>>>,
    /// More middleware, outermost first, each a name or a name with options. A built-in one's name
    /// changes that one in place.
    #[schemars(with = "Vec<Either<String, MiddlewareOptions>>")]
    pub middleware: Vec<MiddlewareEntry>,
    /// Agents that it can hand work to with `task`.
    pub subagents: Vec<Located<SubagentConfig>>,
    /// The JSON Schema of its answer, which ends up in `structured_response`.
    pub response_format: Option<Located<Object>>,
    /// Whether the calls of one reply run side by side. Default: `concurrent`.
    pub tool_execution: Option<ToolExecution>,
    /// Answer a model request that was made before from the database. A reply that was cut short or has a malformed
    /// call is not kept.
    pub cache: Option<CacheOptions>,
    /// The most steps that it takes in one run. A model call is a step, and so are the calls of one reply. A run's
    /// `config.recursion_limit` replaces a main agent's, and can only lower a subagent's. Default: 9,999.
    pub recursion_limit: Option<NonZeroU32>,
    /// Seconds for which a model call that keeps failing with a transient error is tried again, after
    /// the provider's and the middleware's own retries. Default: 0, so the run fails at once.
    pub outage_timeout: Option<Seconds>,
    /// The most that it and its subagents may spend on one input. Default: no cap.
    pub budget: Option<Located<Budget>>,
}

/// A tool or an MCP server that only some runs get.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolWithCondition {
    /// Its name.
    pub name: Located<String>,
    /// A condition on `claims`, `context`, `tenant` and `user`. If it is false or cannot be evaluated, the tool is neither offered nor callable.
    pub when: Option<RunCondition>,
}

impl ToolEntry {
    pub fn name(&self) -> Located<String> {
        match &self.value {
            Either::Short(name) => self.with(name.clone()),
            Either::Mapping(tool) => tool.name.clone(),
        }
    }

    pub fn condition(&self) -> Option<&RunCondition> {
        if let Either::Mapping(tool) = &self.value { tool.when.as_ref() } else { None }
    }
}

/// How a subagent stands to its parent.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Delegation {
    /// What its parent calls it. Default: the name in `agent`.
    pub name: Option<Located<String>>,
    /// Another agent of this config, to use as it is declared there. Only `name`, `description`, `files` and `review`
    /// can be set beside it.
    pub agent: Option<Located<String>>,
    /// Whether it sees its parent's conversation. A fork's `system_prompt` is appended to its parent's, and it cannot
    /// declare `skills` or `subagents`. Default: `isolated`.
    pub mode: SubagentMode,
    /// Whether it works on its parent's files. Default: `shared`.
    pub files: FileAccess,
    /// A person approves, edits or rejects its report before the parent sees it. Default: false.
    pub review: bool,
}

/// A state key beside `messages` and `files`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StateKeyOptions {
    /// The JSON Schema that each value written to it must fit. Default: any value does.
    pub schema: Option<Located<Object>>,
    /// How a new value joins the old one. Default: `replace`.
    pub reducer: Reducer,
    /// Keep it out of output, and from other agents. Default: false.
    pub private: bool,
    /// Each successful result of these tools is written to it: as JSON if that fits, or else as text. If it fits as
    /// neither, the model is told that it was not kept. Default: none.
    pub from_tools: Vec<Located<String>>,
}

/// How the calls of one reply run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolExecution {
    /// Side by side.
    #[default]
    Concurrent,
    /// One after another, in call order.
    Serial,
}

/// The cache of model replies. Each user has their own.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CacheOptions {
    /// Seconds for which a reply is kept.
    pub ttl: Seconds,
}
