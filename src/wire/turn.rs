//! A thread, turn by turn.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Decision, Message, Totals};
use crate::{
    base::{Identity, Object, Owner, Tenant},
    domain::{RunSpec, Sealed},
    thread::{self, Action, Content, ConversationTurn, Encoding, FileData, MadeCall, Role, TurnInput, WaitOutcome},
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
    /// The names of those.
    pub secret_fields: Vec<String>,
    /// The tools that its run brought.
    pub client_tools: Vec<Value>,
    /// As a run takes it, with the state updates and the uploads to the state that came before it. Steering is an input
    /// too. After pruning, the first input has all the earlier messages.
    pub input: Object,
    /// Whether earlier messages were changed or removed before it, which `input` does not show.
    pub edits_messages: bool,
    pub calls: Vec<TurnCall>,
    pub decisions: Vec<TurnDecision>,
    /// To questions, to client tools, and to callbacks that outlast their turn.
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
    /// As its tool got them. Null if a middleware changed them, and they are for admins or were not recorded.
    pub args: Option<Object>,
    /// A text, or a message's blocks. Null if it never reached its tool, or has no result.
    #[schemars(with = "Option<Value>")]
    pub result: Option<Content>,
    /// Those in the state that it wrote, if it left the server.
    pub files: BTreeMap<String, InputFile>,
    pub failed: bool,
    /// Whether it left the server.
    pub sent: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TurnDecision {
    pub tool: String,
    /// What the person was asked about.
    pub args: Object,
    /// Null if it was still open at the turn's end, or has expired.
    pub decision: Option<Decision>,
    pub expired: bool,
}

/// It has none of the three if it was still open at the turn's end.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TurnAnswer {
    pub tool: String,
    pub result: Option<Value>,
    pub error: Option<String>,
    pub expired: bool,
}

impl Turn {
    pub fn new(turn: &ConversationTurn, owner: &Owner, spec: Option<&RunSpec>, shows_changed_args: bool) -> Self {
        let decisions = turn.decisions.iter().map(|(Action { name, args }, decision)| {
            let expired = *decision == Some(thread::Decision::Lapsed);
            let decision = decision.clone().filter(|_| !expired).map(Decision);
            TurnDecision { tool: name.clone(), args: args.clone(), decision, expired }
        });
        let sealed = spec.iter().flat_map(|spec| &spec.context).filter(|(_, value)| Sealed::text(value).is_some());
        Self {
            agent: turn.run.as_ref().map(|run| run.agent.clone()),
            owner: owner.identity(),
            tenant: owner.tenant(),
            claims: spec.map(|spec| spec.claims.clone()).unwrap_or_default(),
            context: spec.map(|spec| Sealed::left_out_of(&spec.context)).unwrap_or_default(),
            secret_fields: sealed.map(|(name, _)| name.clone()).collect(),
            client_tools: spec.iter().flat_map(|spec| &spec.tools).map(|tool| json!(tool)).collect(),
            input: input_of(&turn.input),
            edits_messages: turn.input.edits_messages,
            calls: turn.calls.iter().map(|call| TurnCall::new(call, shows_changed_args)).collect(),
            decisions: decisions.collect(),
            answers: turn.answers.iter().map(|(tool, outcome)| TurnAnswer::new(tool, outcome.as_ref())).collect(),
            reply: turn.reply.as_ref().map(|reply| reply.text().into_owned()),
            finished: turn.is_finished,
            usage: turn.spent.into(),
        }
    }
}

fn input_of(TurnInput { messages, files, keys, .. }: &TurnInput) -> Object {
    let messages = messages.iter().map(|message| match message.role {
        Role::Human => json!({ "role": "user", "content": message.content }),
        _ => json!(Message::from(&**message)),
    });
    let files = files.iter().map(|(path, file)| (path.clone(), json!(file.as_deref().map(InputFile::of))));
    let mut input = Object::from_iter([("messages".to_owned(), messages.collect())]);
    input.extend(Some(Object::from_iter(files)).filter(|it| !it.is_empty()).map(|it| ("files".to_owned(), it.into())));
    input.extend(keys.clone());
    input
}

/// A file, as a run's input can give it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text, or `content` with its `encoding`")]
pub(crate) enum InputFile {
    Text(String),
    Encoded {
        content: String,
        #[schemars(with = "String")]
        encoding: Encoding,
    },
}

impl InputFile {
    fn of(file: &FileData) -> Self {
        match file.encoding {
            Encoding::Utf8 => Self::Text(file.content.clone()),
            encoding => Self::Encoded { content: file.content.clone(), encoding },
        }
    }

    pub fn to_data(&self) -> FileData {
        match self {
            Self::Text(text) => FileData::new(text.clone(), Encoding::Utf8),
            Self::Encoded { content, encoding } => FileData::new(content.clone(), *encoding),
        }
    }
}

impl TurnCall {
    fn new(call: &MadeCall, shows_changed_args: bool) -> Self {
        let args = match &call.changed_args {
            Some(changed) if changed.are_for_admins() && !shows_changed_args => None,
            Some(changed) => changed.recorded().cloned(),
            None => Some(call.args.clone()),
        };
        let files = call.result.iter().flat_map(|result| &result.files);
        Self {
            by: call.by.clone(),
            name: call.name.clone(),
            args,
            result: call.result.as_ref().map(|result| result.content.clone()),
            files: files.map(|(path, file)| (path.clone(), InputFile::of(file))).collect(),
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
        Self { tool: tool.to_owned(), result, error, expired: outcome == Some(&WaitOutcome::Due) }
    }
}
