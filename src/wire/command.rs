//! The commands of the thread-centric protocol.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Command, Config, Goto, IfNotExists, OneOrMany, Resume, RunCreate};
use crate::{
    base::{Object, RunId, WaitId},
    domain::{StateInput, Strategy},
};

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct ThreadCommand {
    /// Is repeated in the answer.
    pub id: i64,
    /// `run.start` or `input.respond`.
    #[schemars(example = &"run.start")]
    pub method: String,
    /// `run.start` takes `assistant_id`, `input`, `config`, `context`, `metadata`, `tools` and `multitaskStrategy`, and
    /// creates the thread if need be. With `config.configurable.checkpoint_id` it forks. `input.respond` takes
    /// `interrupt_id` and `response`, or `responses` with a list of those, and also `update`, `goto`, `config` and
    /// `metadata`.
    #[serde(default)]
    pub params: Object,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum CommandOutcome {
    Success { id: i64, result: CommandResult, meta: CommandMeta },
    Error { id: Option<i64>, error: CommandFault, message: String },
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct CommandResult {
    pub run_id: RunId,
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct CommandMeta {
    /// No event from before the command has a higher `seq`, and none that it causes has so low a one.
    pub applied_through_seq: i64,
}

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CommandFault {
    InvalidArgument,
    UnknownCommand,
    NoSuchInterrupt,
    UnknownError,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RunStart {
    assistant_id: Option<String>,
    input: Option<StateInput>,
    config: Config,
    context: Object,
    metadata: Object,
    #[serde(rename = "multitaskStrategy")]
    strategy: Option<Strategy>,
    multitask_strategy: Strategy,
    tools: Option<Value>,
}

impl From<RunStart> for RunCreate {
    fn from(start: RunStart) -> Self {
        Self {
            assistant_id: start.assistant_id,
            input: start.input,
            context: start.context,
            tools: start.tools,
            multitask_strategy: start.strategy.unwrap_or(start.multitask_strategy),
            if_not_exists: IfNotExists::Create,
            ..watched(start.config, start.metadata)
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct InputRespond {
    interrupt_id: Option<WaitId>,
    response: Option<Value>,
    responses: Vec<Response>,
    update: Option<StateInput>,
    goto: Option<OneOrMany<Goto>>,
    config: Config,
    metadata: Object,
}

#[derive(Debug, Deserialize)]
struct Response {
    interrupt_id: WaitId,
    response: Value,
}

impl InputRespond {
    pub fn interrupts(&self) -> impl Iterator<Item = &WaitId> {
        self.interrupt_id.iter().chain(self.responses.iter().map(|answer| &answer.interrupt_id))
    }

    /// The run that acts on it. `agent` is the one that asked.
    pub fn into_run(self, agent: String) -> Result<RunCreate, &'static str> {
        let ends = self.goto.as_ref().is_some_and(|goto| !goto.0.is_empty());
        if self.interrupt_id.is_some() && self.response.is_none() && !ends {
            return Err("`response` is missing");
        }
        let listed = self.responses.into_iter().map(|answer| (answer.interrupt_id, answer.response));
        let answers = self.interrupt_id.zip(self.response).into_iter().chain(listed);
        let resume = Resume(answers.map(|(id, answer)| (id.to_string(), answer)).collect());
        let command = Command { resume: (!ends).then_some(resume), update: self.update, goto: self.goto };
        Ok(RunCreate { assistant_id: Some(agent), command: Some(command), ..watched(self.config, self.metadata) })
    }
}

/// A run whose client opens its streams only after the run has begun.
fn watched(config: Config, metadata: Object) -> RunCreate {
    RunCreate { config, metadata, stream_resumable: true, stream_subgraphs: true, ..RunCreate::default() }
}
