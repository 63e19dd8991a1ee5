//! The audit record: who decided what, acted for whom, signed in where, or erased whom.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Principal, WaitRecord};
use crate::{
    base::{AuditId, Identity, Owner, ThreadId, Timestamp, WaitId, sha256},
    thread::{ActionRequest, ApprovalKind, Decision, DecisionKind},
};

/// Entries cannot be deleted, so what a user can make large is kept whole only up to this many bytes in each.
const RECORDED_BYTES: usize = 32 << 10;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AuditEntry {
    pub id: AuditId,
    pub at: Timestamp,
    /// Whom it is about.
    pub owner: Owner,
    /// Who did it. `None` for the clock.
    pub actor: Option<Owner>,
    pub event: AuditEvent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum AuditEvent {
    /// An approval was decided, or its time ran out.
    Decision {
        approval_id: WaitId,
        approval_kind: ApprovalKind,
        thread_id: ThreadId,
        agent: String,
        actions: Vec<DecidedAction>,
        note: Option<String>,
        /// The service that acted for the person who decided.
        through: Option<Identity>,
    },
    /// A service made a request for the person. It is recorded before it is served, without its query. A node records
    /// the same request once in ten minutes.
    ActingFor { method: String, path: String },
    /// The person signed in to a connection.
    SignIn {
        connection: String,
        scopes: Vec<String>,
        /// The service that acted for them.
        through: Option<Identity>,
    },
    /// The person ended their sign-in, or it was found to have ended.
    SignOut { connection: String },
    /// An admin had the person erased.
    Erasure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AuditKind {
    Decision,
    ActingFor,
    SignIn,
    SignOut,
    Erasure,
}

/// An entry keeps 32 KiB of arguments and messages. A value that does not fit is `{"omitted": {"bytes", "sha256"}}`, of
/// its compact JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct DecidedAction {
    pub name: String,
    pub args: Value,
    pub decision: DecisionKind,
    /// The tool was also allowed for the rest of the thread.
    pub for_thread: bool,
    /// For `edit`: what was to run instead.
    pub edited_action: Option<Value>,
    /// For `reject`, the reason. For `respond`, the result.
    pub message: Option<Value>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct AuditQuery {
    /// Only those that follow this one in the order asked for.
    pub after: Option<AuditId>,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub owner: Option<Owner>,
    pub actor: Option<Owner>,
    pub kind: Option<AuditKind>,
    pub newest_first: bool,
}

impl AuditEntry {
    pub fn new(owner: &Owner, actor: Option<&Owner>, event: AuditEvent) -> Self {
        let at = Timestamp::now();
        Self { id: AuditId::at(at), at, owner: owner.clone(), actor: actor.cloned(), event }
    }

    /// `None` unless the wait is an approval.
    pub fn of_decision(
        record: &WaitRecord,
        decisions: &[Decision],
        by: Option<&Principal>,
        note: Option<&str>,
    ) -> Option<Self> {
        let approval = record.wait.approval()?;
        let mut room = RECORDED_BYTES;
        let actions = approval.requests.iter().zip(decisions);
        let event = AuditEvent::Decision {
            approval_id: record.wait.id.clone(),
            approval_kind: approval.kind,
            thread_id: record.thread_id,
            agent: record.agent.clone(),
            actions: actions.map(|(request, decision)| DecidedAction::new(request, decision, &mut room)).collect(),
            note: note.map(str::to_owned),
            through: by.and_then(|who| who.service.as_ref()).map(Owner::identity),
        };
        Some(Self::new(&record.owner, by.map(|who| &who.owner), event))
    }
}

impl AuditEvent {
    pub fn kind(&self) -> AuditKind {
        match self {
            Self::Decision { .. } => AuditKind::Decision,
            Self::ActingFor { .. } => AuditKind::ActingFor,
            Self::SignIn { .. } => AuditKind::SignIn,
            Self::SignOut { .. } => AuditKind::SignOut,
            Self::Erasure => AuditKind::Erasure,
        }
    }
}

impl DecidedAction {
    fn new(ActionRequest { action, .. }: &ActionRequest, decision: &Decision, room: &mut usize) -> Self {
        let (edited_action, message) = match decision {
            Decision::Edit(edited) => (Some(json!(edited)), None),
            Decision::Reject(Some(text)) | Decision::Respond(text) => (None, Some(json!(text))),
            Decision::Approve | Decision::ApproveForThread | Decision::Reject(None) | Decision::Lapsed => (None, None),
        };
        Self {
            name: action.name.clone(),
            args: whole_if_room(json!(action.args), room),
            decision: decision.kind(),
            for_thread: *decision == Decision::ApproveForThread,
            edited_action: edited_action.map(|value| whole_if_room(value, room)),
            message: message.map(|value| whole_if_room(value, room)),
        }
    }
}

fn whole_if_room(value: Value, room: &mut usize) -> Value {
    let text = value.to_string();
    if let Some(left) = room.checked_sub(text.len()) {
        *room = left;
        return value;
    }
    json!({ "omitted": { "bytes": text.len(), "sha256": sha256(text.as_bytes()) } })
}
