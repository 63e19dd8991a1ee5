//! A thread, turn by turn.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Decision, Message, Totals};
use crate::{
    base::{Identity, Object, Owner, Tenant},
    domain::{Conversation, RunSpec, Sealed},
    thread::{self, ConversationTurn, Encoding, MadeCall, Role, TurnInput, WaitOutcome},
};

/// One input, and all that followed it until the next.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Turn {
    pub agent: Option<String>,
    pub owner: Identity,
    pub tenant: Option<Tenant>,
    pub claims: Object,
    /// Without its secret fields.
    pub context: Object,
    /// The tools that its run brought.
    pub client_tools: Vec<Value>,
    /// As a run takes it, with the state updates and the uploads to the state that came before it.
    pub input: Object,
    pub calls: Vec<TurnCall>,
    pub decisions: Vec<TurnDecision>,
    /// To questions and client tools.
    pub answers: Vec<TurnAnswer>,
    /// The text of the main agent's last reply.
    pub reply: Option<String>,
    /// False if a failure, a cancel or a wait cut it short.
    pub finished: bool,
    pub usage: Totals,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TurnCall {
    /// The subagent that made it.
    pub by: Option<String>,
    pub name: String,
    /// As its tool got them. Null if a hook changed them, and they are for admins.
    pub args: Option<Object>,
    /// Null if it never reached its tool, or has no result yet.
    pub result: Option<String>,
    pub failed: bool,
    /// Whether it left the server.
    pub sent: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TurnDecision {
    pub tool: String,
    /// Null if it was still open at the turn's end, or has expired.
    pub decision: Option<Decision>,
    pub expired: bool,
}

/// It has neither a result nor an error if it was still open at the turn's end.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TurnAnswer {
    pub tool: String,
    pub result: Option<Value>,
    pub error: Option<String>,
}

impl Turn {
    pub fn all_of(Conversation { owner, turns, specs }: &Conversation, shows_changed_args: bool) -> Vec<Self> {
        let spec_of = |turn: &ConversationTurn| specs.get(&turn.run.as_ref()?.run_id);
        turns.iter().map(|turn| Self::new(turn, owner, spec_of(turn), shows_changed_args)).collect()
    }

    fn new(turn: &ConversationTurn, owner: &Owner, spec: Option<&RunSpec>, shows_changed_args: bool) -> Self {
        let decisions = turn.decisions.iter().map(|(tool, decision)| {
            let expired = *decision == Some(thread::Decision::Lapsed);
            TurnDecision { tool: tool.clone(), decision: decision.clone().filter(|_| !expired).map(Decision), expired }
        });
        Self {
            agent: turn.run.as_ref().map(|run| run.agent.clone()),
            owner: owner.identity(),
            tenant: owner.tenant(),
            claims: spec.map(|spec| spec.claims.clone()).unwrap_or_default(),
            context: spec.map(|spec| Sealed::left_out_of(&spec.context)).unwrap_or_default(),
            client_tools: spec.iter().flat_map(|spec| &spec.tools).map(|tool| json!(tool)).collect(),
            input: input_of(&turn.input),
            calls: turn.calls.iter().map(|call| TurnCall::new(call, shows_changed_args)).collect(),
            decisions: decisions.collect(),
            answers: turn.answers.iter().map(|(tool, outcome)| TurnAnswer::new(tool, outcome.as_ref())).collect(),
            reply: turn.reply.as_ref().map(|reply| reply.text().into_owned()),
            finished: turn.is_finished,
            usage: turn.spent.into(),
        }
    }
}

fn input_of(TurnInput { messages, files, keys }: &TurnInput) -> Object {
    let messages = messages.iter().map(|message| match message.role {
        Role::Human => json!({ "role": "user", "content": message.content }),
        _ => json!(Message::from(&**message)),
    });
    let files = files.iter().map(|(path, file)| match file {
        Some(file) if file.encoding == Encoding::Utf8 => (path.clone(), file.content.as_str().into()),
        Some(file) => (path.clone(), json!({ "content": file.content, "encoding": file.encoding })),
        None => (path.clone(), Value::Null),
    });
    let mut input = Object::from_iter([("messages".to_owned(), messages.collect())]);
    input.extend(Some(Object::from_iter(files)).filter(|it| !it.is_empty()).map(|it| ("files".to_owned(), it.into())));
    input.extend(keys.clone());
    input
}

impl TurnCall {
    fn new(call: &MadeCall, shows_changed_args: bool) -> Self {
        let args = match call.changed_args.as_deref() {
            Some(changed) => shows_changed_args.then(|| changed.clone()),
            None => Some(call.args.clone()),
        };
        Self {
            by: call.by.clone(),
            name: call.name.clone(),
            args,
            result: call.result.as_ref().map(|result| result.text.clone()),
            failed: call.result.as_ref().is_some_and(|result| result.has_failed),
            sent: call.was_sent,
        }
    }
}

impl TurnAnswer {
    fn new(tool: &str, outcome: Option<&WaitOutcome>) -> Self {
        let (result, error) = match outcome {
            Some(WaitOutcome::Result(value)) => (Some(value.clone()), None),
            Some(WaitOutcome::Message(message)) => (Some(message.text().into()), None),
            Some(WaitOutcome::Error(error)) => (None, Some(error.clone())),
            Some(WaitOutcome::Due) | None => (None, None),
        };
        Self { tool: tool.to_owned(), result, error }
    }
}
