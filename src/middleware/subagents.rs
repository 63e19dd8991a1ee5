//! The `task` tool, which hands work to a subagent and waits for its report.

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::StructuredResponse;
use crate::{
    agent::{Agent, Middleware, RunError, Runtime, Schema, TASK_TOOL, Tool, ToolEffect, ToolError, ToolOutput},
    base::{Object, value_weight},
    fairness::offload_if_large,
    model::ToolSpec,
    thread::{Action, ApprovalKind, Decision, DecisionKind, Message, Review, Spawn, Update, View, last_answer},
};

const DESCRIPTION: &str = "Hand a task to a subagent, which works on it alone and returns one report. It sees only \
     `description`, so give all that it needs and say what to return. Start independent tasks in one reply: they run \
     side by side. The user does not see the report, so pass on what matters. The subagents:\n{available_agents}";

/// What a subagent knows when it starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SubagentMode {
    /// Only its task.
    #[default]
    Isolated,
    /// Its parent's conversation too.
    Fork,
}

impl SubagentMode {
    /// The message that gives a subagent its task.
    pub fn briefing(self, task: &str) -> Message {
        Message::human(match self {
            Self::Isolated => task.to_owned(),
            Self::Fork => format!(
                "You are now a delegate, working on a copy of the conversation above. Do only the task below, and do \
                 it yourself. Only your last message goes back, so put the whole answer in it.\n\n{task}"
            ),
        })
    }
}

/// Which files a subagent works on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FileAccess {
    /// Its parent's.
    #[default]
    Shared,
    /// An empty tree of its own, which goes when it ends. Read-only routes stay in reach.
    Isolated,
}

/// The subagents as their parent is told of them, a line each.
#[derive(Clone, Default)]
pub(crate) struct Roster(Vec<String>);

impl Roster {
    pub fn add(&mut self, name: &str, description: &str, mode: SubagentMode) {
        let note = if mode == SubagentMode::Fork { " (also sees this conversation)" } else { "" };
        self.0.push(format!("- {name}{note}: {}", description.trim()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A tool's description, with the subagents in place of `{available_agents}`.
    pub fn fill(&self, description: &str) -> String {
        description.replace("{available_agents}", &self.0.join("\n"))
    }
}

pub(crate) struct Delegate {
    pub agent: Arc<Agent>,
    pub mode: SubagentMode,
    pub files: FileAccess,
    pub review: bool,
}

/// The middleware, and its one tool.
#[derive(Clone)]
pub(crate) struct Subagents {
    pub roster: Roster,
    pub delegates: Arc<IndexMap<String, Delegate>>,
    pub max_concurrent: usize,
    /// A call may bring a schema for the report. That is for programs, so other agents' requests do not pay for it.
    pub takes_schema: bool,
}

impl Subagents {
    pub const TOOL: &str = TASK_TOOL;
    /// The action that a person is asked about under `review: true`.
    pub const REVIEW_ACTION: &str = "subagent_report";
}

impl Middleware for Subagents {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        vec![Arc::new(self.clone())]
    }
}

#[async_trait]
impl Tool for Subagents {
    fn spec(&self) -> ToolSpec {
        let mut parameters = json!({
            "type": "object",
            "properties": { "description": { "type": "string" }, "subagent_type": { "type": "string" } },
            "required": ["description", "subagent_type"],
            "additionalProperties": false,
        });
        if self.takes_schema {
            let description = "Optional. A JSON Schema that the report must fit.";
            parameters["properties"]["response_schema"] = json!({ "type": "object", "description": description });
        }
        ToolSpec::new(Self::TOOL, self.roster.fill(DESCRIPTION), parameters)
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, args: &Object, runtime: &Runtime) -> Result<ToolOutput, ToolError> {
        let text = |key| args.get(key).and_then(Value::as_str).unwrap_or_default();
        let (name, task) = (text("subagent_type"), text("description"));
        let Some(delegate) = self.delegates.get(name) else {
            let valid = self.delegates.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            return Ok(ToolOutput::refusal(format!("There is no subagent named `{name}`. Use one of: {valid}.")));
        };
        if task.trim().is_empty() {
            return Ok(ToolOutput::refusal("`description` is empty. Say what the subagent is to do."));
        }
        if let Err(fault) = runtime.check_context(delegate.agent.context_schema.as_ref()).await {
            return Ok(ToolOutput::refusal(format!("`{name}` did not start: {fault}.")));
        }
        let agent = match args.get("response_schema") {
            None => delegate.agent.clone(),
            Some(source) => match offload_if_large(value_weight(source), || report_schema(source)).await {
                Ok(schema) => StructuredResponse::imposed_on(&delegate.agent, schema).into(),
                Err(fault) => {
                    return Ok(ToolOutput::refusal(format!("`{name}` did not start: the schema is {fault}.")));
                }
            },
        };
        let _turn = runtime.delegation_turn(self.max_concurrent).await;
        let (fork, own_files) = (delegate.mode == SubagentMode::Fork, delegate.files == FileAccess::Isolated);
        let (spawn, input) = (Spawn { name: name.to_owned(), fork, own_files }, delegate.mode.briefing(task));
        let state = match runtime.delegate(agent, spawn, Update::message(input)).await {
            Ok(state) => state,
            Err(stop) if stop.is_over_quota() => return Err(stop.into()),
            Err(stop) => {
                let failure = stop.failure().ok_or(stop)?;
                runtime.stop_program_if_over_budget(&failure).await?;
                let text = format!("`{name}` failed, and what it had already done stays done: {}", failure.message);
                // Marked as a refusal because entering the call again would not start it afresh.
                return Ok(ToolOutput::refusal(text));
            }
        };
        let (report, is_text) = (report(&state), state.key(StructuredResponse::KEY).is_none());
        if is_text && args.contains_key("response_schema") {
            return Ok(ToolOutput::refusal(format!("`{name}` stopped with no report that fits the schema: {report}")));
        }
        let output =
            if delegate.review { reviewed(name, task, report, runtime).await? } else { ToolOutput::success(report) };
        Ok(ToolOutput { is_text, ..output })
    }
}

/// A model may have written it, so it is held to what is quick to check.
fn report_schema(source: &Value) -> Result<Schema, String> {
    const MAX_BYTES: usize = 32 << 10;
    /// With these, a short schema can take exponential time.
    const REFUSED: [&str; 5] = ["$ref", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];
    let text = source.to_string();
    if text.len() > MAX_BYTES {
        return Err(format!("longer than {MAX_BYTES} bytes"));
    }
    if let Some(keyword) = REFUSED.iter().find(|keyword| text.contains(&format!("\"{keyword}\":"))) {
        return Err(format!("not allowed to have `{keyword}`; write it out without"));
    }
    // A title would name the tool for the answer, and could be that of one which the subagent has.
    let mut schema = source.clone();
    schema.as_object_mut().map(|keywords| keywords.shift_remove("title"));
    Schema::new(schema)
}

fn report(state: &View) -> String {
    state.key(StructuredResponse::KEY).map_or_else(|| last_answer(&state.agent.messages), |value| value.to_string())
}

async fn reviewed(name: &str, task: &str, report: String, runtime: &Runtime) -> Result<ToolOutput, RunError> {
    let args = [("subagent", name), ("task", task), ("report", &report)];
    let args = args.into_iter().map(|(key, text)| (key.to_owned(), text.into())).collect();
    let review = Review::new(
        format!("`{name}` has finished. Review its report before the agent that asked for it reads it."),
        [DecisionKind::Approve, DecisionKind::Edit, DecisionKind::Reject],
    );
    let action = Action { name: Subagents::REVIEW_ACTION.to_owned(), args };
    let withheld = format!("A person reviewed the report of `{name}` and withheld it.");
    Ok(match runtime.ask(ApprovalKind::SubagentReport, action, review).await? {
        Decision::Approve | Decision::ApproveForThread => ToolOutput::success(report),
        Decision::Edit(edited) => match edited.args.get("report").and_then(Value::as_str) {
            Some(report) => ToolOutput::success(report),
            None => ToolOutput::refusal(withheld),
        },
        Decision::Reject(Some(reason)) | Decision::Respond(reason) => {
            ToolOutput::refusal(format!("{withheld} They said: {reason}"))
        }
        Decision::Reject(None) | Decision::Lapsed => {
            ToolOutput::refusal(format!("{withheld} Do not repeat the task unless they ask."))
        }
    })
}

/// Offers another middleware's tools and refuses their calls. A fork has it, so that its requests start
/// with the same bytes as its parent's and hit the same prompt cache.
pub(crate) struct Refusing(pub Arc<dyn Middleware>);

impl Middleware for Refusing {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.0.tools().iter().map(|tool| Arc::new(Refused(tool.spec())) as _).collect()
    }

    fn prompt(&self) -> Option<String> {
        self.0.prompt()
    }
}

struct Refused(ToolSpec);

#[async_trait]
impl Tool for Refused {
    fn spec(&self) -> ToolSpec {
        self.0.clone()
    }

    fn effect(&self) -> ToolEffect {
        ToolEffect::Contained
    }

    async fn call(&self, _: &Object, _: &Runtime) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::refusal("You are a delegate and cannot hand work on. Do the task yourself."))
    }
}
