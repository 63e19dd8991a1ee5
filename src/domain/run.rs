//! A run: what was asked for, and how it stands.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ParentBudget;
use crate::{
    base::{AssistantId, ChainId, CheckpointId, Object, Owner, RunId, ThreadId, Timestamp, is_default, object_weight},
    thread::{Budget, Ending, Next, RunHeader, Update},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Run {
    pub id: RunId,
    pub thread_id: ThreadId,
    pub owner: Owner,
    pub status: RunStatus,
    pub spec: RunSpec,
    /// How it ended, once it has.
    pub ending: Option<Ending>,
    /// Of the agent that last worked on it.
    pub fingerprint: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// What an agent, its tools and its backends may know of the run that they work for.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RunInfo {
    pub id: RunId,
    pub thread_id: ThreadId,
    pub owner: Owner,
    pub spec: RunSpec,
}

impl RunInfo {
    /// The value of a name that config can put in braces: `user`, `tenant`, `agent`, `assistant_id`,
    /// `thread_id`, `run_id`, or `context.FIELD` or `claims.NAME` for a text, number or boolean there.
    pub fn variable(&self, name: &str) -> Option<String> {
        Some(match name {
            "user" => self.owner.name().to_owned(),
            "tenant" => self.owner.tenant_name()?.to_owned(),
            "agent" => self.spec.agent.clone(),
            "assistant_id" => self.spec.assistant_id.to_string(),
            "thread_id" => self.thread_id.to_string(),
            "run_id" => self.id.to_string(),
            _ => match self.field(name)? {
                Value::String(text) => text.clone(),
                plain @ (Value::Number(_) | Value::Bool(_)) => plain.to_string(),
                _ => return None,
            },
        })
    }

    /// The value of `context.FIELD` or `claims.NAME`, unless it is null.
    pub fn field(&self, name: &str) -> Option<&Value> {
        let value = match name.split_once('.')? {
            ("context", field) => self.spec.context.get(field),
            ("claims", claim) => self.spec.claims.get(claim),
            _ => None,
        };
        value.filter(|value| !value.is_null())
    }

    /// What any `when` in the config may use.
    pub fn condition_variables(&self) -> Value {
        let (user, tenant) = (self.owner.name(), self.owner.tenant_name());
        json!({ "claims": self.spec.claims, "context": self.spec.context, "user": user, "tenant": tenant })
    }

    /// An admin reaches a person's threads, but not their accounts elsewhere.
    pub fn check_may_use_tokens(&self) -> Result<(), String> {
        match &self.spec.options.started_by {
            Some(starter) if *starter != self.owner => {
                Err("someone other than the thread's owner started this run".to_owned())
            }
            _ => Ok(()),
        }
    }

    pub fn header(&self) -> RunHeader {
        let RunSpec { assistant_id, agent, metadata, .. } = self.spec.clone();
        RunHeader { run_id: self.id, assistant_id, agent, metadata }
    }
}

/// Everything that a run was asked to do, apart from its [`RunInput`]. A run that resumes it inherits this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunSpec {
    pub assistant_id: AssistantId,
    pub agent: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: Object,
    #[serde(default, skip_serializing_if = "is_default")]
    pub context: Object,
    /// From the credential of the thread's owner, and never from anyone else's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claims: Object,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: RunOptions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Vec<ClientToolSpec>,
}

/// A tool that a run brings, and that its client runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClientToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Object,
}

/// The state key under which a thread lists the background tasks that it has started.
pub(crate) const BACKGROUND_TASKS_KEY: &str = "async_tasks";

impl RunSpec {
    /// A run of an agent's built-in assistant, which asks for nothing else.
    pub fn of_agent(agent: &str) -> Self {
        let (metadata, context, claims, options, tools) = Default::default();
        Self {
            assistant_id: AssistantId::built_in(agent),
            agent: agent.to_owned(),
            metadata,
            context,
            claims,
            options,
            tools,
        }
    }

    /// In the metadata of a background task: the thread that started it.
    pub const PARENT_THREAD: &str = "parent_thread_id";
    /// Beside that, if the parent is to be told when the task ends.
    pub const PARENT_ASSISTANT: &str = "parent_assistant_id";

    /// Roughly how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        let tags = self.options.tags.iter().map(|tag| size_of::<String>() + tag.len());
        let tools = self.tools.iter().map(|tool| tool.description.len() + object_weight(&tool.parameters));
        object_weight(&self.context)
            + object_weight(&self.claims)
            + object_weight(&self.metadata)
            + tags.chain(tools).sum::<usize>()
    }

    pub fn parent_to_notify(&self) -> Option<ThreadId> {
        self.metadata.get(Self::PARENT_ASSISTANT).and(self.metadata.get(Self::PARENT_THREAD))?.as_str()?.parse().ok()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunOptions {
    /// Replaces the agent's own step limit.
    #[serde(skip_serializing_if = "is_default")]
    pub recursion_limit: Option<u32>,
    /// Lowers the agent's own.
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Option<Box<Budget>>,
    /// Names the counter of its agent's budget, if background tasks share that. Resumes and wakes keep it.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_budget: Option<RunId>,
    /// Of a background task: the budgets that it shares, the outermost first.
    #[serde(skip_serializing_if = "is_default")]
    pub parent_budgets: Vec<ParentBudget>,
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub strategy: Strategy,
    #[serde(skip_serializing_if = "is_default")]
    pub modes: Vec<StreamMode>,
    #[serde(skip_serializing_if = "is_default")]
    pub subgraphs: bool,
    /// Its events are stored for a while, so that a reader can rejoin without a gap.
    #[serde(skip_serializing_if = "is_default")]
    pub resumable: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub interrupt_before: Vec<Next>,
    #[serde(skip_serializing_if = "is_default")]
    pub interrupt_after: Vec<Next>,
    /// Who asked for it, if that was not the thread's owner.
    #[serde(skip_serializing_if = "is_default")]
    pub started_by: Option<Owner>,
    /// Is sent the run when it ends.
    #[serde(skip_serializing_if = "is_default")]
    pub webhook: Option<String>,
    /// The W3C trace context of the request that asked for it.
    #[serde(skip_serializing_if = "is_default")]
    pub traceparent: Option<String>,
    /// Set if its client follows it and the runs that resume it as one piece of work.
    #[serde(skip_serializing_if = "is_default")]
    pub chain: Option<ChainId>,
}

/// What a run does to its thread before the agent carries on. Once that is in the journal, the
/// run's row no longer holds it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunInput {
    /// Start a new branch from this checkpoint.
    pub from: Option<CheckpointId>,
    pub kind: InputKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InputKind {
    /// Apply the input and call the model.
    Input(Update),
    /// Apply the update and any resolutions, and do whatever is due.
    Continue(Update),
    /// The same, but only if there is a resolution to apply or an update to make.
    Resume(Update),
    /// Apply the update, drop whatever is due, and leave the thread idle.
    Drop(Update),
    /// Call the model for news of a background task, unless a wait holds the thread up.
    Wake,
}

impl Default for InputKind {
    fn default() -> Self {
        Self::Continue(Update::default())
    }
}

/// A request for a run.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NewRun {
    pub id: RunId,
    pub thread_id: ThreadId,
    pub if_missing: IfMissing,
    pub spec: RunSpec,
    pub input: RunInput,
    pub delay: Duration,
    /// A second request with the same key, from the same owner, gets the first one's run.
    pub idempotency: Option<Idempotency>,
    /// Its input is a client's message, so it is not to be accepted as it is while the thread has a question open.
    pub may_answer: bool,
}

impl NewRun {
    pub fn new(thread_id: ThreadId, spec: RunSpec, kind: InputKind) -> Self {
        Self {
            id: RunId::generate(),
            thread_id,
            if_missing: IfMissing::Reject,
            spec,
            input: RunInput { from: None, kind },
            delay: Duration::ZERO,
            idempotency: None,
            may_answer: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Idempotency {
    pub key: String,
    /// A digest of the request, to tell a retry from a key that was used again by mistake.
    pub request: String,
}

/// What to do when a run's thread does not exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfMissing {
    Reject,
    /// With the run's metadata.
    Create,
    /// The same, and delete it once nothing is pending on it and its events have expired.
    CreateTemporary,
}

/// What a new run does about the runs that its thread already has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Strategy {
    #[default]
    Enqueue,
    Reject,
    Interrupt,
    Rollback,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CancelAction {
    /// Stop, and keep what is finished.
    #[default]
    Interrupt,
    /// Stop, and delete the run and all it wrote.
    Rollback,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum StreamMode {
    Values,
    Updates,
    MessagesTuple,
    Messages,
    Tasks,
    Checkpoints,
    Debug,
    Custom,
    Events,
    Tools,
    Lifecycle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunStatus {
    Pending,
    Running,
    /// Also when it stopped for an approval or another wait.
    Success,
    Error,
    Timeout,
    /// Cancelled.
    Interrupted,
}

impl Ending {
    pub fn status(&self) -> RunStatus {
        match self {
            Self::Finished | Self::Paused => RunStatus::Success,
            Self::Failed(_) => RunStatus::Error,
            Self::Cancelled => RunStatus::Interrupted,
        }
    }
}
