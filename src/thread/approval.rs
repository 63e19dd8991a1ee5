//! Asking a person, and what they answered.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Budget, Deciders, FileData, ToolCall};
use crate::base::{CallId, Object, is_default, sha256};

/// What one person is to decide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Approval {
    pub kind: ApprovalKind,
    pub requests: Vec<ActionRequest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "PauseKind")]
pub(crate) enum ApprovalKind {
    /// May these calls run?
    ToolCalls,
    /// May the parent see this report of a subagent?
    SubagentReport,
    /// This call may or may not have had its effect. Should it be sent again?
    UnknownOutcome,
    /// A budget is used up. May the agent spend more?
    Budget,
}

/// One thing to decide.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ActionRequest {
    /// The place, in its reply, of the call that waits. `None` when the model call waits.
    pub call: Option<usize>,
    /// That call's id, by which clients find it in the conversation. 0.1.0 did not store it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub call_id: Option<CallId>,
    pub action: Action,
    pub review: Review,
}

/// A tool and its exact arguments: what a decision covers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Action {
    pub name: String,
    pub args: Object,
}

impl Action {
    pub fn of(call: &ToolCall) -> Self {
        Self { name: call.name.clone(), args: call.args.clone() }
    }

    pub fn is(&self, call: &ToolCall) -> bool {
        self.name == call.name && self.args == call.args
    }
}

/// What the reviewer is told, and may answer.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Review {
    pub description: String,
    pub allowed: Vec<DecisionKind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deciders: Deciders,
    /// What the call would do to a file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diff: Option<String>,
    /// The file that `diff` is against.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<FileSeen>,
    /// An approval may also allow the tool for the rest of the thread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub for_thread: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<(Duration, OnTimeout)>,
    /// The schema that edited arguments must fit, if the main agent's compiled tools do not have it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Option<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_new_input: OnNewInput,
}

/// A file as it was at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileSeen {
    pub path: String,
    /// `None` if there was no such file.
    digest: Option<String>,
}

impl FileSeen {
    pub fn new(path: String, file: Option<&FileData>) -> Self {
        Self { path, digest: file.map(|file| sha256(file.content.as_bytes())) }
    }
}

/// What becomes of a call that waits for a decision when new input comes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnNewInput {
    /// It does not run.
    #[default]
    Abandon,
    /// The conversation goes on, and the call runs once it is approved.
    Keep,
}

/// What becomes of a call about which nobody decides in time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnTimeout {
    /// It does not run.
    #[default]
    Reject,
    /// It runs.
    Approve,
}

impl Review {
    pub fn new(description: impl Into<String>, allowed: impl Into<Vec<DecisionKind>>) -> Self {
        Self { description: description.into(), allowed: allowed.into(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DecisionKind {
    Approve,
    Edit,
    Reject,
    Respond,
}

impl DecisionKind {
    pub const ALL: [Self; 4] = [Self::Approve, Self::Edit, Self::Reject, Self::Respond];

    pub fn name(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Edit => "edit",
            Self::Reject => "reject",
            Self::Respond => "respond",
        }
    }
}

/// A person's answer to one request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decision {
    Approve,
    /// The same, and do not ask about this tool again on this thread.
    ApproveForThread,
    /// Do this instead.
    Edit(Action),
    Reject(Option<String>),
    /// Do nothing, and give this text as the result.
    Respond(String),
    /// Nobody decided in time, which counts as a refusal.
    Lapsed,
}

impl Decision {
    pub fn kind(&self) -> DecisionKind {
        match self {
            Self::Approve | Self::ApproveForThread => DecisionKind::Approve,
            Self::Edit(_) => DecisionKind::Edit,
            Self::Reject(_) | Self::Lapsed => DecisionKind::Reject,
            Self::Respond(_) => DecisionKind::Respond,
        }
    }
}

/// A request with its answer, until the step that it belongs to is over.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ruling {
    pub kind: ApprovalKind,
    pub request: ActionRequest,
    pub decision: Decision,
}

/// Why some decisions do not answer an approval.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("the approval has {wanted} action request(s) and needs one decision for each, but got {given}")]
    Count { wanted: usize, given: usize },
    #[error("`{}` is not an allowed decision for `{action}`; use one of: {allowed}", given.name())]
    NotAllowed { action: String, given: DecisionKind, allowed: String },
    #[error("the edited action does not fit: {0}")]
    Edit(String),
    #[error("`{0}` cannot be allowed for the rest of the thread; approve it without `for_thread`")]
    ForThread(String),
}

impl Approval {
    pub fn check(&self, decisions: &[Decision]) -> Result<(), Misfit> {
        if decisions.len() != self.requests.len() {
            return Err(Misfit::Count { wanted: self.requests.len(), given: decisions.len() });
        }
        for (request, decision) in self.requests.iter().zip(decisions) {
            let allowed = &request.review.allowed;
            if !allowed.contains(&decision.kind()) {
                return Err(Misfit::NotAllowed {
                    action: request.action.name.clone(),
                    given: decision.kind(),
                    allowed: allowed.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", "),
                });
            }
            match (self.kind, decision) {
                (_, Decision::ApproveForThread) if !request.review.for_thread => {
                    return Err(Misfit::ForThread(request.action.name.clone()));
                }
                (ApprovalKind::SubagentReport, Decision::Edit(edited))
                    if !edited.args.get("report").is_some_and(Value::is_string) =>
                {
                    return Err(Misfit::Edit("its `args` need `report`, the text that the parent is to read".into()));
                }
                (ApprovalKind::Budget, Decision::Edit(edited)) => {
                    _ = Budget::granted(&edited.args).map_err(Misfit::Edit)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether it outlives new input.
    pub fn is_kept(&self) -> bool {
        self.kind == ApprovalKind::ToolCalls
            && self.requests.iter().all(|request| request.review.on_new_input == OnNewInput::Keep)
    }

    /// How long it waits for a person: as long as the least patient of its requests.
    pub fn timeout(&self) -> Option<Duration> {
        self.requests.iter().filter_map(|request| request.review.timeout).map(|(after, _)| after).min()
    }

    /// A call runs unasked only if its own setting says so, and its own time is up.
    pub fn decisions_at_expiry(&self) -> Vec<Decision> {
        let approving = self.timeout().map(|after| (after, OnTimeout::Approve));
        let decide = |review: &Review| match review.timeout.is_some() && review.timeout == approving {
            true => Decision::Approve,
            false => Decision::Lapsed,
        };
        self.requests.iter().map(|request| decide(&request.review)).collect()
    }
}
