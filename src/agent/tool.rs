//! The `Tool` trait, and the set of tools that an agent has.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::join_all;
use globset::GlobSet;
use indexmap::IndexMap;
use serde_json::Value;

use super::{Agent, Callable, EVAL_TOOL, RunError, Runtime, Schema, Services};
use crate::{
    base::{Object, object_weight, redact_in, value_weight},
    domain::RunInfo,
    fairness::offload_if_large,
    files::{FileError, Refusal},
    model::ToolSpec,
    thread::{Content, ToolCall, WaitOutcome},
};

/// Something that a model can call.
#[async_trait]
pub trait Tool: Send + Sync {
    /// Its name, description and parameters. Asked once, when an agent is compiled.
    fn spec(&self) -> ToolSpec;

    /// What a crash in the middle of a call means.
    fn effect(&self) -> ToolEffect {
        ToolEffect::Unrepeatable
    }

    /// Whether its calls must not overlap with those of other such tools in the run.
    fn is_serial(&self) -> bool {
        false
    }

    /// The connection whose token its calls need. Only the config's own tools have one.
    #[doc(hidden)]
    fn connection(&self) -> Option<&str> {
        None
    }

    /// Runs it. The arguments fit its parameters. A panic becomes an error result, which says that the call may
    /// have had its effect if it was sent and is not idempotent.
    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError>;
}

/// Whether a call that was caught in flight may be sent again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolEffect {
    /// It changes nothing but through its [`Runtime`], so its start is not even recorded.
    Contained,
    /// It is sent again, under the same idempotency key.
    Idempotent,
    /// It is not sent again. The model is told that the outcome is unknown.
    Unrepeatable,
    /// A person decides.
    AskToRepeat,
    /// A call only starts some work, and hands on [`Runtime::callback_url`]. Unless it fails, its result is what is
    /// posted there, also after a crash.
    Callback {
        /// How long the result may take. The model is then told that the outcome is unknown.
        timeout: Duration,
        /// Whether a call that was caught in flight is also sent again.
        idempotent: bool,
    },
}

impl ToolEffect {
    /// Whether its calls can be entered again, as they are after [`Runtime::wait`].
    pub(crate) fn allows_waiting(self) -> bool {
        matches!(self, Self::Contained | Self::Idempotent)
    }
}

/// What a call gives the model.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// What the model reads.
    pub content: Content,
    /// Whether its status is `error`.
    pub failed: bool,
    /// Data for clients, which the model is not sent.
    pub artifact: Option<Value>,
    /// Trying the same call again is pointless, or is not safe.
    pub(crate) refused: bool,
    /// A program is not to parse it, even if it happens to be JSON.
    pub(crate) is_text: bool,
    /// The call may or may not have had its effect.
    pub(crate) in_doubt: bool,
}

impl ToolOutput {
    /// Roughly how many bytes of memory it takes.
    pub(crate) fn weight(&self) -> usize {
        self.content.weight() + self.artifact.as_ref().map_or(0, value_weight)
    }

    /// With these texts starred out, for a tool that repeats what it was sent.
    pub(super) fn without(mut self, secrets: &[String]) -> Self {
        self.content.redact(secrets);
        self.artifact.iter_mut().for_each(|artifact| redact_in(artifact, secrets));
        self
    }

    /// A successful result.
    pub fn success(content: impl Into<Content>) -> Self {
        Self { content: content.into(), failed: false, artifact: None, refused: false, is_text: false, in_doubt: false }
    }

    /// An error result. The run goes on.
    pub fn error(content: impl Into<Content>) -> Self {
        Self { failed: true, ..Self::success(content) }
    }

    /// Words, or a file's text, which may look like JSON by chance.
    pub(crate) fn text(content: impl Into<Content>) -> Self {
        Self { is_text: true, ..Self::success(content) }
    }

    /// For what a function returned as a string. Many write an object or a list as JSON themselves, but "1.10" is no number.
    pub(crate) fn of_string(content: Content) -> Self {
        Self { is_text: !content.text().trim_start().starts_with(['{', '[']), ..Self::success(content) }
    }

    pub(crate) fn refusal(reason: impl Into<Content>) -> Self {
        Self { refused: true, ..Self::error(reason) }
    }

    pub(crate) fn unknown_outcome(cause: impl Into<Content>) -> Self {
        Self { in_doubt: true, ..Self::refusal(cause) }
    }
}

impl From<&WaitOutcome> for ToolOutput {
    /// Text is given as it is, and any other result as JSON.
    fn from(outcome: &WaitOutcome) -> Self {
        match outcome {
            WaitOutcome::Result(Value::String(text)) => Self::success(text.as_str()),
            WaitOutcome::Result(value) => Self::success(value.to_string()),
            WaitOutcome::Message(message) => Self::success(message.content.clone()),
            // Whoever sent it may have had an effect first, so no middleware is to try again.
            WaitOutcome::Error(text) => Self::refusal(text.as_str()),
            WaitOutcome::Due => Self::success("The time is up."),
        }
    }
}

/// Why a tool has no result.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ToolError {
    /// The model reads this as an error result, and the run goes on.
    #[error("{0}")]
    Failed(String),
    /// The same, but the call may have had its effect, so it is retried only if the tool is idempotent.
    #[error("{0}")]
    InDoubt(String),
    /// The run stops.
    #[error(transparent)]
    Run(#[from] RunError),
}

impl ToolError {
    pub(crate) fn of_file(refusal: Refusal, verb: &str, path: &str) -> Self {
        match refusal {
            Refusal::File(FileError::Suspended(suspended)) => Self::Run(suspended.into()),
            _ => Self::Failed(format!("Cannot {verb} `{path}`: {refusal}.")),
        }
    }
}

/// Tools that are only known once there is a run: those of a server, of a client, or with a condition.
#[async_trait]
pub(crate) trait ToolSource: Send + Sync {
    /// Answers within a deadline of its own, with no tools if it must.
    async fn offer(&self, run: &RunInfo, services: &dyn Services) -> Offer;

    /// Whether it could have a tool of this name, which a setting speaks of. If it turns out to have
    /// none, it says so in the log.
    fn expect(&self, name: &str) -> bool;
}

/// What a [`ToolSource`] has for one run.
#[derive(Default)]
pub(crate) struct Offer {
    pub tools: Vec<Arc<dyn Tool>>,
    /// How to use them, for the system prompt.
    pub instructions: Option<Arc<str>>,
    /// The names of compiled tools that this run does not get.
    pub withheld: Vec<String>,
    pub locked: Option<Locked>,
}

/// An MCP server that does not say what tools it has until the run's owner has signed in.
#[derive(Clone)]
pub(crate) struct Locked {
    pub connection: String,
    /// What its tools' names start with.
    pub prefix: String,
    /// Set if they have, but no token that works can be had. Signing in again would not help.
    pub fault: Option<String>,
}

impl Locked {
    /// It fails the run, which can be continued, where going on would lose calls or give an answer made without the server.
    pub fn check(&self) -> Result<(), RunError> {
        let Self { connection, fault: Some(fault), .. } = self else { return Ok(()) };
        Err(RunError::failed(
            "ConnectionError",
            format!("there is no access to the MCP server `{connection}`: {fault}"),
        ))
    }
}

impl Agent {
    /// Its own tools and those that its sources have for a run, and the servers whose tools are missing from those.
    pub(crate) async fn tools_for(&self, run: &RunInfo, services: &dyn Services) -> (Arc<Toolbox>, Vec<Locked>) {
        let mut tools = self.tools.clone();
        let mut offers = join_all(self.tool_sources.iter().map(|source| source.offer(run, services))).await;
        let locked = offers.iter_mut().filter_map(|offer| offer.locked.take()).collect();
        for offer in offers.into_iter().filter(|offer| !offer.tools.is_empty() || !offer.withheld.is_empty()) {
            for name in Arc::make_mut(&mut tools).add_offer(offer) {
                tracing::warn!(agent = self.name, "an MCP tool is left out, because its name `{name}` is taken");
            }
        }
        // They are still the agent's own unless an offer has changed them.
        if let Some(changed) = Arc::get_mut(&mut tools) {
            changed.describe_callable();
        }
        (tools, locked)
    }
}

pub(crate) type WrapTool = Arc<dyn Fn(Arc<dyn Tool>) -> Arc<dyn Tool> + Send + Sync>;

/// An agent's tools, in the order that they are offered.
#[derive(Clone, Default)]
pub(crate) struct Toolbox {
    slots: IndexMap<String, Arc<Slot>>,
    /// Names that nothing may add.
    pub excluded: HashSet<String>,
    /// Descriptions that the model is given in place of the tools' own.
    pub descriptions: HashMap<String, String>,
    /// Names that can be called but are not offered.
    pub hidden: GlobSet,
    /// In a test of the agent, what each tool that is added goes through.
    pub wrap: Option<WrapTool>,
    /// Those of the offers that were added.
    pub instructions: Vec<Arc<str>>,
    /// Set if it has `eval`.
    pub callable: Option<Callable>,
}

struct Slot {
    tool: Arc<dyn Tool>,
    spec: Arc<ToolSpec>,
    /// Built at the first call: most agents never use most of their tools.
    schema: OnceLock<Result<Schema, String>>,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    Compiled,
    /// Its schema is not the user's to mend. If that does not compile, whoever runs the tool judges the arguments.
    Offered,
}

impl Toolbox {
    /// Adds a tool, told to the model as `spec`. False if its name is taken.
    pub fn add(&mut self, tool: Arc<dyn Tool>, spec: ToolSpec) -> bool {
        self.insert(tool, spec, Origin::Compiled)
    }

    /// Adds what a source offers. Gives the names that were taken, whose tools are left out.
    pub fn add_offer(&mut self, offer: Offer) -> Vec<String> {
        self.instructions.extend(offer.instructions);
        for name in offer.withheld {
            self.remove(&name);
            // No other source may fill its place.
            self.excluded.insert(name);
        }
        let mut taken = Vec::new();
        for tool in offer.tools {
            let spec = tool.spec();
            let name = spec.name().to_owned();
            if !self.insert(tool, spec, Origin::Offered) {
                taken.push(name);
            }
        }
        taken
    }

    /// Has the description of `eval` list the tools that there now are for it to call. It is for when all are added.
    pub fn describe_callable(&mut self) {
        let Some((callable, eval)) = self.callable.as_ref().zip(self.slots.get(EVAL_TOOL)) else { return };
        let own = eval.tool.spec();
        let opening = self.descriptions.get(EVAL_TOOL).map_or(own.description(), String::as_str);
        let spec =
            ToolSpec::new(EVAL_TOOL, opening.to_owned() + callable.describe(self).as_str(), own.parameters().clone());
        let slot = Slot { tool: eval.tool.clone(), spec: spec.into(), schema: OnceLock::new(), origin: eval.origin };
        self.slots.insert(EVAL_TOOL.to_owned(), slot.into());
    }

    /// Those that a program may call. A workflow may call all.
    pub(super) fn for_program(self: &Arc<Self>) -> Arc<Self> {
        let Some(callable) = &self.callable else { return self.clone() };
        let slots = self.slots.iter().filter(|(name, _)| callable.has(name));
        Arc::new(Self { slots: slots.map(|(name, slot)| (name.clone(), slot.clone())).collect(), ..Self::default() })
    }

    pub fn remove(&mut self, name: &str) {
        self.slots.shift_remove(name);
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.slots.keys().map(String::as_str)
    }

    fn insert(&mut self, tool: Arc<dyn Tool>, spec: ToolSpec, origin: Origin) -> bool {
        let free = !self.slots.contains_key(spec.name());
        if free && !self.excluded.contains(spec.name()) {
            let spec = match self.descriptions.get(spec.name()) {
                Some(description) => ToolSpec::new(spec.name(), description, spec.parameters().clone()),
                None => spec,
            };
            let tool = self.wrap.iter().fold(tool, |tool, wrap| wrap(tool));
            let slot = Slot { tool, spec: spec.into(), schema: OnceLock::new(), origin };
            self.slots.insert(slot.spec.name().to_owned(), slot.into());
        }
        free
    }

    pub fn spec(&self, name: &str) -> Option<&Arc<ToolSpec>> {
        self.slots.get(name).map(|slot| &slot.spec)
    }

    pub fn offered(&self) -> impl Iterator<Item = &Arc<ToolSpec>> {
        self.slots.values().map(|slot| &slot.spec).filter(|spec| !self.hidden.is_match(spec.name()))
    }

    pub fn hidden(&self) -> impl Iterator<Item = &Arc<ToolSpec>> {
        self.slots.values().map(|slot| &slot.spec).filter(|spec| self.hidden.is_match(spec.name()))
    }

    pub fn get(&self, name: &str) -> Option<&Arc<dyn Tool>> {
        self.slots.get(name).map(|slot| &slot.tool)
    }

    /// The same as [`Self::check`], off the async workers if the arguments are large.
    pub async fn check_in_turn(&self, call: &ToolCall) -> Result<&Arc<dyn Tool>, String> {
        offload_if_large(object_weight(&call.args), || self.check(call)).await
    }

    /// The tool that a call is for, or what to tell the model about why it cannot run.
    pub fn check(&self, call: &ToolCall) -> Result<&Arc<dyn Tool>, String> {
        let name = &call.name;
        let Some(slot) = self.slots.get(name) else {
            let offered: Vec<_> = self.offered().map(|spec| spec.name()).collect();
            return Err(format!("There is no tool named `{name}`. The tools on offer are: {}.", offered.join(", ")));
        };
        if let Some(malformed) = &call.malformed {
            return Err(format!("`{name}` did not run: {}. Send the whole call again.", malformed.error));
        }
        let schema = slot.schema.get_or_init(|| Schema::new(slot.spec.parameters().clone()));
        let schema = match (schema, slot.origin) {
            (Ok(schema), _) => schema,
            (Err(_), Origin::Offered) => return Ok(&slot.tool),
            (Err(fault), Origin::Compiled) => return Err(format!("`{name}` cannot be used: {fault}")),
        };
        schema
            .check(&call.args.clone().into())
            .map_err(|fault| format!("`{name}` did not run. Bad arguments: {fault}"))?;
        Ok(&slot.tool)
    }
}
