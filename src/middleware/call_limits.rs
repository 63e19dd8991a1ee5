//! Caps on how often one agent calls its model, or its tools.

use std::collections::HashSet;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    agent::{Flow, Hook, Middleware, RunError, Runtime},
    base::{CallKey, OptionFault},
    thread::{AgentState, KeyChange, Message, Reducer, ToolCall},
};

/// A cap on model calls. At least one of the two limits is needed.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModelCallLimitOptions {
    /// The most calls after one input.
    pub run_limit: Option<u32>,
    /// The most calls in the thread's life.
    pub thread_limit: Option<u32>,
    /// What happens at a limit. Default: `end`.
    pub exit_behavior: ModelLimitExit,
}

/// What happens in place of a model call that is over a limit.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ModelLimitExit {
    /// The run ends with an AI message that names the limit.
    #[default]
    End,
    /// The run fails.
    Error,
}

/// A cap on tool calls. At least one of the two limits is needed.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolCallLimitOptions {
    /// The tool whose calls count. Default: all.
    pub tool_name: Option<String>,
    /// The most calls after one input.
    pub run_limit: Option<u32>,
    /// The most calls in the thread's life.
    pub thread_limit: Option<u32>,
    /// What happens at a limit. Default: `continue`.
    pub exit_behavior: ToolLimitExit,
}

/// What happens to a reply with a call that is over a limit.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolLimitExit {
    /// That call gets an error result, and the others run.
    #[default]
    Continue,
    /// None of its calls runs, and the run ends with an AI message that names the limit.
    End,
    /// None of its calls runs, and the run fails.
    Error,
}

/// Two limits, and the private state key that holds the counts.
struct Limits {
    run: Option<u32>,
    thread: Option<u32>,
    key: String,
    /// Such as `model calls`.
    counted: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    run: u32,
    thread: u32,
    /// The step that was last counted, since a hook runs again after a crash or a pause.
    step: Option<CallKey>,
}

impl Limits {
    fn checked(self) -> Result<Self, OptionFault> {
        match (self.run, self.thread) {
            (None, None) => Err(OptionFault::new("", "this limits nothing; set `run_limit` or `thread_limit`")),
            (Some(run), Some(thread)) if run > thread => {
                Err(OptionFault::new("run_limit", "it is above `thread_limit`, and could never be reached"))
            }
            _ => Ok(self),
        }
    }

    fn counts(&self, runtime: &Runtime) -> Counts {
        runtime.get(&self.key).and_then(|counts| serde_json::from_value(counts).ok()).unwrap_or_default()
    }

    /// `None` if this step has been counted.
    fn counts_for_step(&self, runtime: &Runtime) -> Option<Counts> {
        let (counts, step) = (self.counts(runtime), Some(runtime.read(AgentState::model_call_key)));
        (counts.step != step).then_some(Counts { step, ..counts })
    }

    fn store(&self, counts: &Counts, runtime: &Runtime) {
        runtime.change_key(KeyChange::private(&self.key, Reducer::Replace, json!(counts)));
    }

    fn begin_run(&self, runtime: &Runtime) -> Flow {
        self.store(&Counts { run: 0, ..self.counts(runtime) }, runtime);
        Flow::Continue
    }

    /// Counts one more call, or names the limit that it would pass.
    fn admit(&self, counts: &mut Counts) -> Result<(), String> {
        for (scope, limit, count) in [("thread", self.thread, counts.thread), ("run", self.run, counts.run)] {
            if let Some(limit) = limit.filter(|limit| count >= *limit) {
                return Err(format!("the {scope} limit on {}, which is {limit}, has been reached", self.counted));
            }
        }
        (counts.run, counts.thread) = (counts.run.saturating_add(1), counts.thread.saturating_add(1));
        Ok(())
    }
}

fn end(reason: &str, runtime: &Runtime) -> Flow {
    runtime.put_message(Message::ai(format!("I have stopped, because {reason}."), Vec::new()));
    Flow::End
}

pub(crate) struct ModelCallLimit(Limits, ModelLimitExit);

impl ModelCallLimit {
    pub fn new(options: &ModelCallLimitOptions) -> Result<Self, OptionFault> {
        let (key, counted) = ("_model_calls".to_owned(), "model calls".to_owned());
        let limits = Limits { run: options.run_limit, thread: options.thread_limit, key, counted };
        Ok(Self(limits.checked()?, options.exit_behavior))
    }
}

#[async_trait]
impl Middleware for ModelCallLimit {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeAgent, Hook::BeforeModel]
    }

    async fn before_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        Ok(self.0.begin_run(runtime))
    }

    async fn before_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let Self(limits, exit) = self;
        let Some(mut counts) = limits.counts_for_step(runtime) else { return Ok(Flow::Continue) };
        match (limits.admit(&mut counts), exit) {
            (Ok(()), _) => limits.store(&counts, runtime),
            (Err(reason), ModelLimitExit::End) => return Ok(end(&reason, runtime)),
            (Err(reason), ModelLimitExit::Error) => {
                return Err(RunError::failed("ModelCallLimitExceededError", reason));
            }
        }
        Ok(Flow::Continue)
    }
}

pub(crate) struct ToolCallLimit {
    limits: Limits,
    tool: Option<String>,
    exit: ToolLimitExit,
}

impl ToolCallLimit {
    pub fn new(options: &ToolCallLimitOptions) -> Result<Self, OptionFault> {
        let (key, counted) = match &options.tool_name {
            Some(tool) => (format!("_tool_calls:{tool}"), format!("calls of `{tool}`")),
            None => ("_tool_calls".to_owned(), "tool calls".to_owned()),
        };
        let limits = Limits { run: options.run_limit, thread: options.thread_limit, key, counted }.checked()?;
        Ok(Self { limits, tool: options.tool_name.clone(), exit: options.exit_behavior })
    }

    fn counts(&self, call: &ToolCall) -> bool {
        self.tool.as_ref().is_none_or(|tool| *tool == call.name)
    }
}

/// The latest reply's calls that no other middleware has answered.
fn open_calls(state: &AgentState) -> Vec<ToolCall> {
    let Some(at) = state.messages.iter().rposition(|message| message.generation().is_some()) else { return Vec::new() };
    let answered: HashSet<_> =
        state.messages[at..].iter().filter_map(|message| Some(&message.answer()?.call)).collect();
    state.messages[at].calls().iter().filter(|call| !answered.contains(&call.id)).cloned().collect()
}

#[async_trait]
impl Middleware for ToolCallLimit {
    fn hooks(&self) -> &[Hook] {
        &[Hook::BeforeAgent, Hook::AfterModel]
    }

    async fn before_agent(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        Ok(self.limits.begin_run(runtime))
    }

    /// Here and not around each call, so that nobody is asked to approve a call that cannot run.
    async fn after_model(&self, runtime: &Runtime) -> Result<Flow, RunError> {
        let Some(mut counts) = self.limits.counts_for_step(runtime) else { return Ok(Flow::Continue) };
        let calls = runtime.read(open_calls);
        let refuse = |call, reason: &str| {
            let text =
                format!("This call did not run: {reason}. Stop making such calls, and answer with what you have.");
            runtime.put_message(Message::failure(call, text));
        };
        for call in calls.iter().filter(|call| self.counts(call)) {
            let Err(reason) = self.limits.admit(&mut counts) else { continue };
            match self.exit {
                ToolLimitExit::Continue => refuse(call, &reason),
                ToolLimitExit::End => {
                    calls.iter().for_each(|call| refuse(call, &reason));
                    return Ok(end(&reason, runtime));
                }
                ToolLimitExit::Error => return Err(exceeded(reason)),
            }
        }
        self.limits.store(&counts, runtime);
        Ok(Flow::Continue)
    }

    /// A refusal does not end the run here, even with `end`, since the program may have more to do than such calls.
    fn screen_program_calls(
        &self,
        calls: &[ToolCall],
        refusals: &mut [Option<String>],
        runtime: &Runtime,
    ) -> Result<(), RunError> {
        let open = calls.iter().zip(refusals).filter(|(call, refusal)| self.counts(call) && refusal.is_none());
        let mut counts = None;
        for (_, refusal) in open {
            match (self.limits.admit(counts.get_or_insert_with(|| self.limits.counts(runtime))), self.exit) {
                (Ok(()), _) => {}
                (Err(reason), ToolLimitExit::Error) => return Err(exceeded(reason)),
                (Err(reason), _) => *refusal = Some(format!("This call did not run: {reason}.")),
            }
        }
        if let Some(counts) = counts {
            self.limits.store(&counts, runtime);
        }
        Ok(())
    }
}

fn exceeded(reason: String) -> RunError {
    RunError::failed("ToolCallLimitExceededError", reason)
}
