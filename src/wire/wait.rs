//! Waits, the interrupts that they show as, and what resolves them.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Decisions, Question, Time, read};
use crate::{
    base::{CallId, Identity, Object, Owner, RunId, Tenant, ThreadId, WaitId},
    domain::{self, Answer, Answers, ClientToolSpec, WaitRecord},
    thread::{self, Awaited, WaitKind, WaitOutcome},
};

/// A wait that holds a thread up.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Interrupt {
    /// Also the id of its wait, and of its approval if it is one.
    pub id: WaitId,
    pub value: InterruptValue,
}

impl From<&thread::Wait> for Interrupt {
    fn from(wait: &thread::Wait) -> Self {
        Self { id: wait.id.clone(), value: wait.into() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum InterruptValue {
    Approval(Question),
    Other(WaitValue),
}

/// What a call waits for.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum WaitValue {
    Question { question: String, options: Vec<String> },
    Tool { tool_call: ClientCall },
    Callback { tool: String, expires_at: Time },
    Timer { until: Time },
    Authorization { connection: String, url: String },
}

/// A call for the client to run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ClientCall {
    pub id: CallId,
    pub name: String,
    pub args: Object,
}

impl From<&thread::Wait> for InterruptValue {
    fn from(wait: &thread::Wait) -> Self {
        Self::Other(match wait.awaited().cloned() {
            None if let Some(it) = wait.sign_in() => {
                WaitValue::Authorization { connection: it.connection.clone(), url: it.url.clone() }
            }
            None => return Self::Approval(wait.into()),
            Some(Awaited::Question { question, options }) => WaitValue::Question { question, options },
            Some(Awaited::ClientTool(call)) => {
                WaitValue::Tool { tool_call: ClientCall { id: call.id, name: call.name, args: call.args } }
            }
            Some(Awaited::Callback(it)) => WaitValue::Callback { tool: it.tool, expires_at: Time(it.expires_at) },
            Some(Awaited::Timer { until }) => WaitValue::Timer { until: Time(until) },
        })
    }
}

/// Something that an agent waits for, or has waited for.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Wait {
    pub wait_id: WaitId,
    pub kind: WaitKind,
    /// It is `expired` if an approval's or a callback's time ran out, and `abandoned` if new input, a fork, a rollback,
    /// a change to its call or the call's failure came first.
    pub status: WaitStatus,
    /// New input has passed its call by, so it does not hold its thread up.
    pub kept: bool,
    pub thread_id: ThreadId,
    /// Its owner's tenant, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    /// The run in which it began.
    pub run_id: RunId,
    pub agent: String,
    /// The name of the subagent that waits.
    pub subagent: Option<String>,
    /// The same as its interrupt's.
    pub value: InterruptValue,
    pub created_at: Time,
    /// When the clock resolves it.
    pub expires_at: Option<Time>,
    pub resolved_at: Option<Time>,
    pub resolved_by: Option<Identity>,
    /// The run that goes on.
    pub resumed_run_id: Option<RunId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WaitStatus {
    Pending,
    Resolved,
    Expired,
    Abandoned,
}

impl From<&WaitRecord> for Wait {
    fn from(record: &WaitRecord) -> Self {
        let (wait, verdict) = (&record.wait, record.verdict.as_ref());
        Self {
            wait_id: wait.id.clone(),
            kind: wait.kind(),
            status: match record.status {
                domain::WaitStatus::Pending => WaitStatus::Pending,
                domain::WaitStatus::Decided => WaitStatus::Resolved,
                domain::WaitStatus::Expired => WaitStatus::Expired,
                domain::WaitStatus::Abandoned => WaitStatus::Abandoned,
            },
            kept: record.kept,
            tenant: record.owner.tenant(),
            thread_id: record.thread_id,
            run_id: record.run_id,
            agent: record.agent.clone(),
            subagent: wait.subagent.clone(),
            value: wait.into(),
            created_at: Time(record.created_at),
            expires_at: record.expires_at.map(Time),
            resolved_at: verdict.map(|verdict| Time(verdict.at)),
            resolved_by: verdict.and_then(|verdict| verdict.by.as_ref().map(Owner::identity)),
            resumed_run_id: verdict.map(|verdict| verdict.resumed_run),
        }
    }
}

/// Exactly one of the two.
#[derive(Debug, JsonSchema)]
pub(crate) struct WaitResolve {
    /// Any JSON, null too. The model gets text as it is. A sign-in takes `{"code", "state"}`.
    result: Option<Value>,
    /// The model gets this as an error result.
    error: Option<String>,
}

impl WaitResolve {
    /// Not by [`read`], for which null would be no result.
    pub fn read(mut body: Value) -> Result<WaitOutcome, String> {
        let error = body.get("error").filter(|error| !error.is_null()).map(|error| error.as_str().map(str::to_owned));
        let error = error.map(|text| text.ok_or("`error` must be text")).transpose()?;
        match (Self { result: body.get_mut("result").map(Value::take), error }) {
            Self { result: Some(result), error: None } => Ok(WaitOutcome::Result(result)),
            Self { result: None | Some(Value::Null), error: Some(error) } => Ok(WaitOutcome::Error(error)),
            _ => Err("give exactly one of `result` and `error`".to_owned()),
        }
    }
}

/// The result has been stored.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct CalledBack {
    pub wait_id: WaitId,
}

/// The answer to the only pending interrupt, or answers by the id of their interrupt. An approval takes
/// `{"decisions": […]}`. A question or a client tool takes any JSON, and a client tool's may be under its call's id.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Resume(#[schemars(with = "ResumeShapes")] pub Value);

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "only its schema is used")]
enum ResumeShapes {
    Decisions(Decisions),
    DecisionsById(IndexMap<WaitId, Decisions>),
    Other(Value),
}

impl Resume {
    /// A client tool's result, or the error that it threw, under the id of its wait.
    pub(super) fn client_result(wait: &WaitId, call: &CallId, outcome: Result<Value, String>) -> (String, Value) {
        (wait.to_string(), json!({ &**call: outcome.unwrap_or_else(|error| json!({ "error": error })) }))
    }
}

impl From<Resume> for Answers {
    fn from(Resume(whole): Resume) -> Self {
        let fields = whole.as_object().into_iter().flatten();
        Self { by_key: fields.map(|(key, value)| (key.clone(), answer(value.clone()))).collect(), whole: answer(whole) }
    }
}

fn answer(value: Value) -> Answer {
    // An answer can have a million fields, so the usual fault takes no memory.
    const NO_DECISIONS: &str = r#"for an approval, an answer looks like {"decisions":[{"type":"approve"}]}"#;
    let decisions = match value.get("decisions") {
        Some(_) => read::<Decisions>(value.clone()).map_err(|fault| format!("{fault}; {NO_DECISIONS}").into()),
        None => Err(NO_DECISIONS.into()),
    };
    Answer { decisions: decisions.map(Vec::from), value }
}

/// A tool that the client runs. OpenAI's `{"type": "function", "function": {…}}` is taken too.
#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct ClientTool {
    name: String,
    #[serde(default)]
    description: String,
    /// The JSON Schema of its arguments, an object. Default: it takes none.
    parameters: Option<Object>,
}

impl ClientTool {
    pub fn read_list(list: Value) -> Result<Vec<ClientToolSpec>, String> {
        let Value::Array(tools) = list else { return Err("`tools` must be a list".to_owned()) };
        let read_one = |(at, mut tool): (usize, Value)| {
            let tool = tool.get_mut("function").map(Value::take).unwrap_or(tool);
            let Self { name, description, parameters } =
                read(tool).map_err(|fault| format!("`tools[{at}]`: {fault}"))?;
            let no_arguments = || [("type".into(), "object".into()), ("properties".into(), Object::new().into())];
            Ok(ClientToolSpec {
                name,
                description,
                parameters: parameters.unwrap_or_else(|| Object::from_iter(no_arguments())),
            })
        };
        tools.into_iter().enumerate().map(read_one).collect()
    }
}
