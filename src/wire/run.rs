//! Runs, and the requests that start and stop them.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{CheckpointRef, ClientTool, OneOrMany, Resume, Seconds, Time, step_name};
use crate::{
    base::{AssistantId, CheckpointId, MessageId, Object, RunId, ThreadId},
    domain::{
        self, IfMissing, RequestedOptions, RequestedWork, RunRequest, RunStatus, StateInput, Strategy, StreamMode,
    },
    thread::{Budget, Ending, Failure, Next},
};

/// One run of an agent on a thread.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Run {
    pub run_id: RunId,
    pub thread_id: ThreadId,
    pub assistant_id: AssistantId,
    pub created_at: Time,
    pub updated_at: Time,
    pub status: RunStatus,
    /// The assistant's, then the thread's, then the request's. Of the thread's it has 4 KiB, without the largest
    /// entries.
    #[serde(default)]
    pub metadata: Object,
    #[serde(default)]
    pub multitask_strategy: Strategy,
    #[serde(skip_deserializing)]
    kwargs: RunKwargs,
    /// Why it failed.
    pub error: Option<Failure>,
    /// A digest of the compiled agent that last worked on it.
    pub fingerprint: Option<String>,
}

/// The options that a run was given. Its input is in the thread, and its context is not repeated here.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
struct RunKwargs {
    config: Config,
    stream_mode: Vec<StreamMode>,
    subgraphs: bool,
    resumable: bool,
    interrupt_before: Vec<&'static str>,
    interrupt_after: Vec<&'static str>,
}

impl From<&domain::Run> for Run {
    fn from(run: &domain::Run) -> Self {
        let options = &run.spec.options;
        let names = |steps: &[Next]| steps.iter().copied().map(step_name).collect();
        Self {
            run_id: run.id,
            thread_id: run.thread_id,
            assistant_id: run.spec.assistant_id,
            created_at: Time(run.created_at),
            updated_at: Time(run.updated_at),
            status: run.status,
            metadata: run.spec.metadata.clone(),
            multitask_strategy: options.strategy,
            kwargs: RunKwargs {
                config: Config {
                    tags: Some(options.tags.clone()),
                    recursion_limit: options.recursion_limit.and_then(NonZeroU32::new),
                    budget: options.budget.as_deref().copied(),
                    configurable: None,
                },
                stream_mode: options.modes.clone(),
                subgraphs: options.subgraphs,
                resumable: options.resumable,
                interrupt_before: names(&options.interrupt_before),
                interrupt_after: names(&options.interrupt_after),
            },
            error: match &run.ending {
                Some(Ending::Failed(failure)) => Some(failure.clone()),
                _ => None,
            },
            fingerprint: run.fingerprint.clone(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Config {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Vec<String>>,
    /// The most model and tools steps that a run may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recursion_limit: Option<NonZeroU32>,
    /// Lowers the agent's budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// The older name of `context`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configurable: Option<Object>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["assistant_id"]))]
pub(crate) struct RunCreate {
    /// An agent's name, or an assistant's id.
    #[schemars(with = "String", example = &"demo", skip_serializing_if = "Option::is_none")]
    pub assistant_id: Option<String>,
    /// Is merged into the state before the model is called. If absent, the run does whatever is due.
    pub input: Option<StateInput>,
    /// Takes the place of `input`.
    pub command: Option<Command>,
    /// Start a new branch from this checkpoint.
    pub checkpoint: Option<CheckpointRef>,
    #[schemars(with = "Option<Uuid>")]
    pub checkpoint_id: Option<CheckpointId>,
    pub config: Config,
    /// The same as `config.budget`, which is where an SDK can put it.
    pub budget: Option<Budget>,
    /// Values that tools and middleware may read, which must fit the agent's `context_schema`. The model is not sent
    /// them.
    pub context: Object,
    pub metadata: Object,
    /// Tools that the client runs, for an agent with `client_tools`. Any other agent ignores them.
    #[schemars(with = "Option<Vec<ClientTool>>")]
    pub tools: Option<Value>,
    /// `values`, if absent.
    pub stream_mode: OneOrMany<StreamMode>,
    /// Also stream what subagents do.
    pub stream_subgraphs: bool,
    /// Keep the events for a while, so that a reader can rejoin without a gap.
    pub stream_resumable: bool,
    pub on_disconnect: OnDisconnect,
    pub multitask_strategy: Strategy,
    pub if_not_exists: IfNotExists,
    /// Stop before these steps: `model`, `tools` or `*`.
    pub interrupt_before: Steps,
    /// Stop after these steps.
    pub interrupt_after: Steps,
    /// Stay pending for this long.
    pub after_seconds: Seconds,
    /// For a run without a thread.
    pub on_completion: OnCompletion,
    /// A URL that is sent the run when it ends. The server's config must allow it.
    pub webhook: Option<String>,
}

impl RunCreate {
    /// The same, with each thing said in one way. `thread` is the one in the route's path, if any.
    pub fn into_request(self, thread: Option<ThreadId>) -> Result<RunRequest, String> {
        let assistant =
            self.assistant_id.ok_or("`assistant_id` is missing; give an agent's name or an assistant's id")?;
        let mut context = self.config.configurable.unwrap_or_default();
        // These say where the run goes, and are no part of its context.
        let checkpoint_in_config = context.shift_remove("checkpoint_id").unwrap_or_default();
        context.shift_remove("checkpoint_ns");
        context.shift_remove("thread_id");
        let parent_answers = take_parent_answers(&mut context);
        context.extend(self.context);
        let checkpoint_in_config = Option::deserialize(checkpoint_in_config)
            .map_err(|_| "`config.configurable.checkpoint_id` is not a checkpoint id")?;
        let command = self.command.filter(|command| *command != Command::default());
        Ok(RunRequest {
            assistant,
            thread,
            if_missing: match (thread, self.if_not_exists, self.on_completion) {
                (Some(_), IfNotExists::Reject, _) => IfMissing::Reject,
                (Some(_), IfNotExists::Create, _) | (None, _, OnCompletion::Keep) => IfMissing::Create,
                (None, _, OnCompletion::Delete) => IfMissing::CreateTemporary,
            },
            from: self.checkpoint.and_then(|it| it.id).or(self.checkpoint_id).or(checkpoint_in_config),
            work: match (command, self.input) {
                (Some(command), _) => command.into_work()?,
                (None, Some(input)) => RequestedWork::Input(input),
                (None, None) => RequestedWork::Continue(StateInput::default()),
            },
            may_answer: true,
            parent_answers,
            context,
            metadata: self.metadata,
            options: RequestedOptions {
                recursion_limit: self.config.recursion_limit.map(Into::into),
                budget: self.budget.or(self.config.budget),
                tags: self.config.tags,
                strategy: self.multitask_strategy,
                modes: self.stream_mode.0,
                subgraphs: self.stream_subgraphs,
                resumable: self.stream_resumable,
                interrupt_before: self.interrupt_before.into(),
                interrupt_after: self.interrupt_after.into(),
                webhook: self.webhook,
                traceparent: None,
                chain: None,
            },
            tools: self.tools.map(ClientTool::read_list),
            delay: self.after_seconds.0,
            idempotency: None,
        })
    }
}

/// Takes out the two keys with which LangGraph resumes a subgraph. Later nodes still get the answers, but not the mark.
fn take_parent_answers(configurable: &mut Object) -> Option<domain::Answers> {
    let is_resuming = configurable.shift_remove("__pregel_resuming") == Some(Value::Bool(true));
    let answers = configurable.shift_remove("__pregel_resume_map").unwrap_or_default();
    is_resuming.then(|| Resume(answers).into())
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct RunSteer {
    /// As a run takes it, with at least one message, and only the user's.
    pub input: StateInput,
}

/// The messages are stored, and the model will see them at its next call.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Steered {
    pub message_ids: Vec<MessageId>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Command {
    pub resume: Option<Resume>,
    /// Is merged into the state first.
    pub update: Option<StateInput>,
    /// `__end__` drops whatever is pending and leaves the thread idle.
    pub goto: Option<OneOrMany<Goto>>,
}

impl Command {
    fn into_work(self) -> Result<RequestedWork, &'static str> {
        let (update, ends) = (self.update.unwrap_or_default(), self.goto.is_some_and(|goto| !goto.0.is_empty()));
        match self.resume {
            Some(_) if ends => Err("a command cannot both `resume` and `goto` the end"),
            Some(resume) => Ok(RequestedWork::Resume(resume.into(), update)),
            None if ends => Ok(RequestedWork::Drop(update)),
            None => Ok(RequestedWork::Continue(update)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub(crate) enum Goto {
    #[serde(rename = "__end__")]
    End,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Steps(OneOrMany<String>);

impl From<Steps> for Vec<Next> {
    /// Other names are ignored: they are those of another server's middleware.
    fn from(Steps(OneOrMany(names)): Steps) -> Self {
        let named = |step: &Next| names.iter().any(|name| name == "*" || name == step_name(*step));
        [Next::Model, Next::Tools].into_iter().filter(named).collect()
    }
}

/// What becomes of a run when the client that waits for it goes away.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnDisconnect {
    #[default]
    Continue,
    Cancel,
}

/// What to do when the thread does not exist.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IfNotExists {
    #[default]
    Reject,
    Create,
}

/// What becomes of a thread that was made for one run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnCompletion {
    #[default]
    Delete,
    Keep,
}

/// Either `thread_id` with `run_ids`, or `status`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct RunsCancel {
    pub thread_id: Option<ThreadId>,
    pub run_ids: Option<Vec<RunId>>,
    pub status: Option<Unfinished>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unfinished {
    Pending,
    Running,
    All,
}
