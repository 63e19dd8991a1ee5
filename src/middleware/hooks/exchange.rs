//! What a hook is sent, and what it may answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    agent::{Flow, Hook, Runtime},
    base::Object,
    domain::StateInput,
    files::Host,
    thread::{Content, MessageChange, ToolCall, Update},
    wire,
};

/// A place in the loop at which a hook can be asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Hook")]
pub(crate) enum Point {
    BeforeAgent,
    BeforeModel,
    AfterModel,
    BeforeTool,
    AfterTool,
    AfterAgent,
}

impl Point {
    const ALL: [Self; 6] =
        [Self::BeforeAgent, Self::BeforeModel, Self::AfterModel, Self::BeforeTool, Self::AfterTool, Self::AfterAgent];

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|point| point.name() == name)
    }

    pub(super) fn names() -> String {
        Self::ALL.map(Self::name).join(", ")
    }

    pub(super) fn name(self) -> &'static str {
        match self.node() {
            Some(hook) => hook.name(),
            None if self == Self::BeforeTool => "before_tool",
            None => "after_tool",
        }
    }

    pub(super) fn node(self) -> Option<Hook> {
        match self {
            Self::BeforeAgent => Some(Hook::BeforeAgent),
            Self::BeforeModel => Some(Hook::BeforeModel),
            Self::AfterModel => Some(Hook::AfterModel),
            Self::AfterAgent => Some(Hook::AfterAgent),
            Self::BeforeTool | Self::AfterTool => None,
        }
    }
}

/// What it means when a hook fails, or gives an answer that cannot be used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnError {
    /// The same as a refusal. Outside the tool hooks, the run fails with `MiddlewareError`.
    #[default]
    Refuse,
    /// Nothing, for a hook that only watches.
    Ignore,
}

/// `about` is null, or an object with what only this point has.
pub(super) fn input(name: &str, point: Point, about: Value, last_messages: Option<usize>, runtime: &Runtime) -> Value {
    let mut input = json!({
        "middleware": name,
        "hook": point,
        "agent": runtime.agent().name,
        "thread_id": runtime.thread_id(),
        "run_id": runtime.run_id(),
        "user": runtime.user(),
        "tenant": runtime.tenant(),
        "context": runtime.context_to_show(),
    });
    input["state"] = runtime.state_as_json(last_messages);
    input["claims"] = runtime.run().spec.claims.clone().into();
    if let Some(key) = runtime.idempotency_key() {
        input["idempotency_key"] = json!(key);
    }
    if let (Value::Object(input), Value::Object(about)) = (&mut input, about) {
        input.extend(about);
    }
    input
}

/// Unknown keys are refused, since a misspelt `refuse` must not let a call through.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Answer {
    update: StateInput,
    emit: Vec<Value>,
    pub jump_to: Option<Jump>,
    pub refuse: Option<String>,
    pub ask: Option<String>,
    pub tool_call: Option<Rewrite>,
    pub result: Option<Content>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Jump {
    Model,
    Tools,
    End,
}

impl From<Jump> for Flow {
    fn from(jump: Jump) -> Self {
        match jump {
            Jump::Model => Self::Model,
            Jump::Tools => Self::Tools,
            Jump::End => Self::End,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rewrite {
    /// It cannot change, but a hook may hand back the call that it was given.
    #[serde(rename = "id")]
    _id: Option<String>,
    name: Option<String>,
    args: Option<Object>,
}

impl Rewrite {
    pub fn of(self, call: ToolCall) -> ToolCall {
        ToolCall { name: self.name.unwrap_or(call.name), args: self.args.unwrap_or(call.args), ..call }
    }
}

impl Answer {
    pub fn read(answer: Value, point: Point) -> Result<Self, String> {
        if answer.is_null() {
            return Ok(Self::default());
        }
        let answer: Self = wire::read(answer).map_err(|fault| format!("its answer cannot be read: {fault}"))?;
        let is_node = point.node().is_some();
        let misplaced = [
            ("jump_to", answer.jump_to.is_some() && !is_node),
            ("update.messages", !answer.update.messages.is_empty() && !is_node),
            ("update.files", !answer.update.files.is_empty()),
            ("tool_call", answer.tool_call.is_some() && point != Point::BeforeTool),
            ("ask", answer.ask.is_some() && point != Point::BeforeTool),
            ("result", answer.result.is_some() && is_node),
        ];
        if let Some((key, _)) = misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
            return Err(format!("this hook cannot answer with `{key}`"));
        }
        Ok(answer)
    }

    /// If all of its update is sound, stages that and sends its events.
    pub fn apply(mut self, runtime: &Runtime) -> Result<Self, String> {
        let StateInput { mut messages, keys, .. } = std::mem::take(&mut self.update);
        let keys = keys.into_iter().map(|(key, value)| runtime.agent().state_keys.change(&key, value));
        let keys = keys.collect::<Result<_, _>>()?;
        keep_originals(&mut messages, runtime);
        runtime.update(Update { messages, keys, ..Update::default() });
        self.emit.drain(..).for_each(|event| runtime.emit(event));
        Ok(self)
    }
}

/// A message that comes back unchanged lacks its reasoning, and would be stored a second time.
fn keep_originals(changes: &mut Vec<MessageChange>, runtime: &Runtime) {
    if changes.iter().all(|change| matches!(change, MessageChange::Put(_))) {
        let stored = runtime.messages();
        changes.retain(|change| match change {
            MessageChange::Put(given) => !stored.iter().any(|old| old.id == given.id && old.is_repeated_by(given)),
            _ => true,
        });
    }
}
