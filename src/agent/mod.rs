//! A frozen agent, and the loop that runs it.

mod activation;
mod callbacks;
mod calls;
mod coercion;
mod error;
mod graph;
mod journal;
mod kept;
mod limits;
mod middleware;
mod model_call;
mod outage;
mod program;
mod recording;
mod reply;
mod run_prompt;
mod runtime;
mod schema;
mod sending;
mod spawn;
mod spending;
#[cfg(test)]
mod tests;
mod tool;
mod under_way;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub(crate) use activation::Execution;
use async_trait::async_trait;
pub(crate) use calls::edit_of_rewritten;
pub(crate) use coercion::{coerce_arguments, coerce_call};
pub use error::RunError;
pub(crate) use graph::Graph;
pub(crate) use journal::{Effect, Journal, Services, Written};
pub(crate) use limits::CallLimits;
pub use middleware::*;
pub(crate) use program::{Callable, EVAL_TOOL, Report};
pub(crate) use recording::system_prompt;
pub(crate) use run_prompt::{RunPrompt, messages_as_sent};
pub(crate) use runtime::TokenReply;
pub use runtime::{Runtime, WaitFor};
pub(crate) use schema::{Schema, StateKey, StateKeys};
pub use tool::*;

use crate::{
    base::Secret,
    files::Access,
    interpreter::Interpreters,
    model::{Model, Price},
    thread::{Budget, Deciders, PromptSlot, Review, ToolCall},
};

/// The step limit of an agent that sets none.
pub(crate) const DEFAULT_RECURSION_LIMIT: u32 = 9_999;

/// The tool that hands work to a subagent.
pub(crate) const TASK_TOOL: &str = "task";

/// A compiled agent. Nothing in it changes once it is built.
#[derive(Clone)]
pub(crate) struct Agent {
    pub name: String,
    pub model: Arc<dyn Model>,
    /// The source of the program that it runs in place of calling that.
    pub workflow: Option<Arc<str>>,
    pub interpreters: Arc<Interpreters>,
    /// The fixed part of the system prompt. It may be empty.
    pub prompt: Arc<str>,
    /// The parts that its middleware fills in for each run.
    pub prompt_slots: Vec<PromptSlot>,
    pub run_prompt: Option<RunPrompt>,
    pub tools: Arc<Toolbox>,
    /// Are asked for more tools each time that the agent takes up its work.
    pub tool_sources: Vec<Arc<dyn ToolSource>>,
    /// A run may bring tools of its own, which its client runs.
    pub takes_client_tools: bool,
    /// Where callbacks come back to, without a closing slash.
    pub public_url: Option<Arc<str>>,
    /// Outermost first.
    pub stack: Vec<NamedMiddleware>,
    pub gate: Option<Arc<dyn Gate>>,
    pub files: Access,
    pub state_keys: StateKeys,
    pub context_schema: Option<Schema>,
    pub recursion_limit: u32,
    /// How long a model step is tried again while it fails with a transient error.
    pub outage_timeout: Duration,
    pub call_limits: CallLimits,
    /// For itself and its subagents together.
    pub budget: Option<Budget>,
    /// Some of its background tasks count against that too.
    pub shares_budget: bool,
    /// By `provider:model`.
    pub prices: Arc<HashMap<String, Price>>,
    /// The calls of one reply run one after another.
    pub serial: bool,
    /// Every journal entry is logged.
    pub debug: bool,
    /// The journal has what its models were sent.
    pub records_requests: bool,
    /// What the config took from variables that are named like credentials. No record has them.
    pub credentials: Vec<Secret>,
    /// A digest of all that shapes its behaviour.
    pub fingerprint: String,
}

/// Says which calls need a person's decision. The loop asks it, and enforces the answer.
#[async_trait]
pub(crate) trait Gate: Send + Sync {
    /// The name of the middleware that stands for it in the stack.
    fn name(&self) -> &str;

    /// Who may decide about a tool's calls in this run.
    fn deciders(&self, tool: &str, runtime: &Runtime) -> Deciders;

    /// What to ask about a call whose arguments are valid, or `None` if it may just run.
    async fn review(&self, call: &ToolCall, runtime: &Runtime) -> Option<Review>;

    /// What to ask about a call that must be asked about, whatever the gate's own rules say.
    async fn review_regardless(&self, call: &ToolCall, runtime: &Runtime) -> Review;

    /// Who may decide about an action that is no tool call, in what ways and for how long, if the config says.
    fn terms(&self, action: &str) -> Option<Review>;
}

/// The SHA-256 of a value's JSON, in hex.
pub(crate) fn digest(value: &impl serde::Serialize) -> String {
    crate::base::sha256(&serde_json::to_vec(value).unwrap_or_default())
}
