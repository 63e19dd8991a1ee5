//! What an agent can wait for, and how a wait is resolved. These types are stored.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{ActionRequest, Approval, ApprovalKind, Decision, Message, ToolCall};
use crate::base::{IdempotencyKey, Timestamp, WaitId, is_default, object_weight, value_weight};

/// Something from outside that an agent needs before it can go on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wait {
    pub id: WaitId,
    /// The name of the subagent that waits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subagent: Option<String>,
    /// The wait that it stands for on a new branch or in a copy, and whose agent and context it inherits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renews: Option<WaitId>,
    #[serde(flatten)]
    pub subject: Subject,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Subject {
    /// The loop waits for decisions.
    Approval(Approval),
    /// The call at this place in the open reply waits for a [`WaitOutcome`].
    Call { call: usize, awaited: Awaited },
    /// The loop waits for the owner to sign in, and has no use for the outcome but to know whether they declined.
    SignIn { sign_in: SignIn },
}

/// A sign-in that the thread's owner is asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SignIn {
    pub connection: String,
    pub url: String,
    /// What finishing it needs, such as the PKCE verifier.
    pub sealed: String,
    /// The place of the call that needs it. Without one, the model step does, for an MCP server's tools.
    pub call: Option<usize>,
    /// The call was sent once and turned away for its token, so it is in no doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub takes_start_back: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Awaited {
    Question { question: String, options: Vec<String> },
    ClientTool(ToolCall),
    Callback(Callback),
    Timer { until: Timestamp },
}

/// A call whose result is posted to a URL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Callback {
    pub tool: String,
    /// The wait is also the record of the call's start, so that a crash leaves both or neither.
    pub key: IdempotencyKey,
    pub secret: CallbackSecret,
    pub expires_at: Timestamp,
    /// The call counts as taken on, and only the `POST` is missing.
    pub accepted: bool,
}

/// What a callback's URL has beside the id of its wait, which anyone who reads the thread can see.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct CallbackSecret(String);

impl CallbackSecret {
    pub fn generate() -> Self {
        Self(Uuid::new_v4().simple().to_string())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for CallbackSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// What is waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WaitKind {
    Approval,
    Question,
    ClientTool,
    Callback,
    Timer,
    Authorization,
}

impl WaitKind {
    /// In a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Question => "question",
            Self::ClientTool => "client tool call",
            Self::Callback => "callback",
            Self::Timer => "timer",
            Self::Authorization => "sign-in",
        }
    }

    /// Whether the thread's owner resolves it.
    pub fn is_for_owner(self) -> bool {
        matches!(self, Self::Question | Self::ClientTool | Self::Authorization)
    }

    /// Whether it is resolved with no person or client there.
    pub fn is_unattended(self) -> bool {
        matches!(self, Self::Callback | Self::Timer)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Resolution {
    /// One for each request of an approval.
    Decisions(Vec<Decision>),
    Outcome(WaitOutcome),
}

/// What a call has waited for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitOutcome {
    /// The answer or the result that was sent.
    Result(Value),
    /// The user's message that answered a question.
    Message(Box<Message>),
    /// The error that was sent in place of a result.
    Error(String),
    /// The time has come.
    Due,
}

/// An outcome that a call has had, until that call has its result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Received {
    pub call: usize,
    pub kind: WaitKind,
    pub outcome: std::sync::Arc<WaitOutcome>,
}

impl Wait {
    pub fn new(subagent: Option<String>, subject: Subject) -> Self {
        Self { id: WaitId::generate(), subagent, renews: None, subject }
    }

    /// The same under a new id, so that nothing that resolved this one resolves it.
    pub fn renewed(&self) -> Self {
        Self { id: WaitId::generate(), renews: Some(self.id.clone()), ..self.clone() }
    }

    pub fn kind(&self) -> WaitKind {
        match self.awaited() {
            None if self.sign_in().is_some() => WaitKind::Authorization,
            None => WaitKind::Approval,
            Some(Awaited::Question { .. }) => WaitKind::Question,
            Some(Awaited::ClientTool(_)) => WaitKind::ClientTool,
            Some(Awaited::Callback(_)) => WaitKind::Callback,
            Some(Awaited::Timer { .. }) => WaitKind::Timer,
        }
    }

    pub fn approval(&self) -> Option<&Approval> {
        if let Subject::Approval(approval) = &self.subject { Some(approval) } else { None }
    }

    pub fn awaited(&self) -> Option<&Awaited> {
        if let Subject::Call { awaited, .. } = &self.subject { Some(awaited) } else { None }
    }

    pub fn sign_in(&self) -> Option<&SignIn> {
        if let Subject::SignIn { sign_in } = &self.subject { Some(sign_in) } else { None }
    }

    pub fn callback(&self) -> Option<&Callback> {
        if let Some(Awaited::Callback(callback)) = self.awaited() { Some(callback) } else { None }
    }

    pub fn is_approval_of(&self, kind: ApprovalKind) -> bool {
        self.approval().is_some_and(|approval| approval.kind == kind)
    }

    /// None, unless it is an approval.
    pub fn requests(&self) -> &[ActionRequest] {
        self.approval().map_or(&[], |approval| &approval.requests)
    }

    /// The places of the calls that wait. There are none when the model call does.
    pub fn calls(&self) -> impl Iterator<Item = usize> {
        let own = match &self.subject {
            Subject::Approval(_) => None,
            Subject::Call { call, .. } => Some(*call),
            Subject::SignIn { sign_in } => sign_in.call,
        };
        self.requests().iter().filter_map(|request| request.call).chain(own)
    }

    pub fn holds(&self, call: usize) -> bool {
        self.calls().any(|held| held == call)
    }

    /// When the clock resolves it, if it is stored at `now`.
    pub fn deadline(&self, now: Timestamp) -> Option<Timestamp> {
        match &self.subject {
            Subject::Approval(approval) => approval.timeout().map(|after| now + after),
            Subject::Call { awaited: Awaited::Callback(callback), .. } => Some(callback.expires_at),
            Subject::Call { awaited: Awaited::Timer { until }, .. } => Some(*until),
            Subject::Call { awaited: Awaited::Question { .. } | Awaited::ClientTool(_), .. } => None,
            Subject::SignIn { .. } => None,
        }
    }

    pub fn resolution_at_deadline(&self) -> Resolution {
        match self.approval() {
            Some(approval) => Resolution::Decisions(approval.decisions_at_expiry()),
            None => Resolution::Outcome(WaitOutcome::Due),
        }
    }

    /// The last part of a callback's URL.
    pub fn callback_token(&self) -> Option<String> {
        Some(format!("{}{}", self.id, self.callback()?.secret.expose()))
    }

    /// The wait that a token would be for.
    pub fn id_in_token(token: &str) -> Option<WaitId> {
        token.get(..uuid::fmt::Simple::LENGTH).filter(|id| WaitId::is_well_formed(id)).map(WaitId::from)
    }

    pub(super) fn weight(&self) -> usize {
        match self.awaited() {
            None if let Some(sign_in) = self.sign_in() => 512 + sign_in.url.len() + sign_in.sealed.len(),
            None => self.requests().iter().map(|request| 512 + object_weight(&request.action.args)).sum(),
            Some(Awaited::Question { question, options }) => {
                512 + question.len() + options.iter().map(String::len).sum::<usize>()
            }
            Some(Awaited::ClientTool(call)) => 512 + object_weight(&call.args),
            Some(Awaited::Callback(_) | Awaited::Timer { .. }) => 512,
        }
    }
}

impl WaitOutcome {
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Result(value) => value_weight(value),
            Self::Message(message) => message.weight(),
            Self::Error(text) => text.len(),
            Self::Due => 0,
        }
    }
}
