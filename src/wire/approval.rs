//! Approvals and decisions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use crate::{
    base::{CallId, Identity, Object, Owner, RunId, Tenant, ThreadId, WaitId},
    domain::{self, WaitStatus},
    thread::{self, Action, ApprovalKind, CallStatus, DecisionKind, Party, Resolution, Wait},
};

/// What there is to decide. The two lists pair up.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Question {
    pub action_requests: Vec<ActionRequest>,
    pub review_configs: Vec<ReviewConfig>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ActionRequest {
    pub name: String,
    pub args: Object,
    /// Text for the person who decides.
    #[serde(default)]
    pub description: String,
    /// What the call would do to a file, as a unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ReviewConfig {
    pub action_name: String,
    pub allowed_decisions: Vec<DecisionKind>,
    /// Whether an `approve` may have `for_thread`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_for_thread: bool,
}

impl From<&Wait> for Question {
    fn from(wait: &Wait) -> Self {
        let pairs = wait.requests().iter().cloned().map(|thread::ActionRequest { action, review, .. }| {
            let config = ReviewConfig {
                action_name: action.name.clone(),
                allowed_decisions: review.allowed,
                allow_for_thread: review.for_thread,
            };
            (
                ActionRequest {
                    name: action.name,
                    args: action.args,
                    description: review.description,
                    diff: review.diff,
                },
                config,
            )
        });
        let (action_requests, review_configs) = pairs.unzip();
        Self { action_requests, review_configs }
    }
}

/// An interrupt as approvers see it, whatever thread it is on.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Approval {
    pub approval_id: WaitId,
    pub status: WaitStatus,
    pub kind: ApprovalKind,
    /// New input has passed its calls by, so it does not hold its thread up.
    #[serde(default)]
    pub kept: bool,
    /// The approval that it asks again, after a fork, a copy or a rollback. That one's call may have run.
    pub renews: Option<WaitId>,
    pub thread_id: ThreadId,
    /// The run that paused.
    pub run_id: RunId,
    pub agent: String,
    /// The name of the subagent that asked.
    pub subagent: Option<String>,
    /// Whose run it is.
    pub requested_by: Identity,
    /// That person's tenant, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    #[serde(flatten)]
    pub question: Question,
    /// For each action request, the id of the tool call that waits, if there is one.
    #[serde(default)]
    pub tool_call_ids: Vec<Option<CallId>>,
    /// Who may decide. If there are none, anyone who can see it may.
    #[serde(default)]
    pub approvers: Vec<Party>,
    /// Whether the person whose run it is may decide.
    #[serde(default)]
    pub self_approval: bool,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    /// For each action request, what `expires_at` decides.
    pub decisions_at_expiry: Option<Vec<Decision>>,
    pub decisions: Option<Vec<Decision>>,
    pub decided_by: Option<Identity>,
    pub decided_at: Option<Time>,
    /// The run that carries the decisions out.
    pub resumed_run_id: Option<RunId>,
}

impl From<&domain::WaitRecord> for Approval {
    fn from(approval: &domain::WaitRecord) -> Self {
        let (wait, verdict) = (&approval.wait, approval.verdict.as_ref());
        // An approval's requests all have the same ones.
        let deciders = wait.requests().first().map(|request| request.review.deciders.clone()).unwrap_or_default();
        let expiring = wait.approval().filter(|_| approval.expires_at.is_some());
        Self {
            approval_id: wait.id.clone(),
            status: approval.status,
            kind: wait.approval().map_or(ApprovalKind::ToolCalls, |approval| approval.kind),
            kept: approval.kept,
            renews: wait.renews.clone(),
            thread_id: approval.thread_id,
            run_id: approval.run_id,
            agent: approval.agent.clone(),
            subagent: wait.subagent.clone(),
            requested_by: approval.owner.identity(),
            tenant: approval.owner.tenant(),
            question: wait.into(),
            tool_call_ids: wait.requests().iter().map(|request| request.call_id.clone()).collect(),
            approvers: deciders.named,
            self_approval: !deciders.others_only,
            created_at: Time(approval.created_at),
            expires_at: approval.expires_at.map(Time),
            decisions_at_expiry: expiring.map(|it| it.decisions_at_expiry().into_iter().map(Decision).collect()),
            decisions: verdict.and_then(|verdict| match &verdict.resolution {
                Resolution::Decisions(decisions) => Some(decisions.iter().cloned().map(Decision).collect()),
                Resolution::Outcome(_) => None,
            }),
            decided_by: verdict.and_then(|verdict| verdict.by.as_ref().map(Owner::identity)),
            decided_at: verdict.map(|verdict| Time(verdict.at)),
            resumed_run_id: verdict.map(|verdict| verdict.resumed_run),
        }
    }
}

/// What the caller should know of an approval, beyond what a list shows.
#[derive(Serialize, JsonSchema)]
pub(crate) struct ApprovalDetails<'a> {
    /// Whether the rules let the caller decide, whatever its status.
    may_decide: bool,
    /// Why they do not.
    refusal: Option<&'a str>,
    /// Its run's. A secret field is `***`, and so is one whose name looks like a credential's. Outside the fields that
    /// `context_schema` declares, so is a text that has a colon or over 24 bytes.
    context: &'a Object,
    /// One for each action request.
    actions: Vec<ActionDetails<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct ActionDetails<'a> {
    /// While it is pending: whether the file is no longer what the `diff` is against. Null if that is not known.
    file_changed: Option<bool>,
    /// How the call stands in the resumed run. Null if that has not made it, or its record is gone.
    status: Option<CallStatus>,
    error: Option<&'a str>,
}

impl<'a> From<&'a domain::ApprovalDetails> for ApprovalDetails<'a> {
    fn from(domain::ApprovalDetails { refusal, context, actions }: &'a domain::ApprovalDetails) -> Self {
        let actions = actions.iter().map(|domain::ActionDetails { file_changed, outcome }| ActionDetails {
            file_changed: *file_changed,
            status: outcome.as_ref().map(|(status, _)| *status),
            error: outcome.as_ref().and_then(|(_, error)| error.as_deref()),
        });
        Self { may_decide: refusal.is_none(), refusal: refusal.as_deref(), context, actions: actions.collect() }
    }
}

/// A person's answer to one action request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "DecisionFields", into = "DecisionFields")]
pub(crate) struct Decision(pub thread::Decision);

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct DecisionFields {
    r#type: DecisionKind,
    /// For `edit`: what to run instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    edited_action: Option<Action>,
    // Not an alias, because the JavaScript SDK sends both spellings at once.
    #[serde(rename = "editedAction", skip_serializing)]
    #[schemars(skip)]
    edited_action_in_camel_case: Option<Action>,
    /// For `reject`: why, if you wish. For `respond`: the result that the model gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    /// For `approve`: do not ask about this tool again on this thread. The review config must offer it.
    #[serde(skip_serializing_if = "Option::is_none")]
    for_thread: Option<bool>,
}

impl TryFrom<DecisionFields> for Decision {
    type Error = &'static str;

    fn try_from(given: DecisionFields) -> Result<Self, Self::Error> {
        let edited = given.edited_action.or(given.edited_action_in_camel_case);
        let for_thread = given.for_thread == Some(true);
        Ok(Self(match given.r#type {
            DecisionKind::Approve if for_thread => thread::Decision::ApproveForThread,
            _ if for_thread => return Err("only `approve` can have `for_thread`"),
            DecisionKind::Approve => thread::Decision::Approve,
            DecisionKind::Edit => thread::Decision::Edit(edited.ok_or("`edit` needs `edited_action`")?),
            DecisionKind::Reject => thread::Decision::Reject(given.message),
            DecisionKind::Respond => thread::Decision::Respond(given.message.ok_or("`respond` needs `message`")?),
        }))
    }
}

impl From<Decision> for DecisionFields {
    fn from(Decision(decision): Decision) -> Self {
        let (r#type, for_thread) = (decision.kind(), (decision == thread::Decision::ApproveForThread).then_some(true));
        let (edited_action, message) = match decision {
            thread::Decision::Approve | thread::Decision::ApproveForThread | thread::Decision::Lapsed => (None, None),
            thread::Decision::Edit(action) => (Some(action), None),
            thread::Decision::Reject(reason) => (None, reason),
            thread::Decision::Respond(text) => (None, Some(text)),
        };
        Self { r#type, edited_action, edited_action_in_camel_case: None, message, for_thread }
    }
}

/// The answer to one interrupt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Decisions {
    /// One for each action request, in order.
    pub decisions: Vec<Decision>,
}

impl From<Decisions> for Vec<thread::Decision> {
    fn from(answer: Decisions) -> Self {
        answer.decisions.into_iter().map(|decision| decision.0).collect()
    }
}

/// The answer to an approval.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct NotedDecisions {
    /// One for each action request, in order.
    pub decisions: Vec<Decision>,
    /// For the audit record. Neither the model nor the requester sees it.
    pub note: Option<String>,
}
