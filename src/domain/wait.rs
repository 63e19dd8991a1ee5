//! Waits as they are listed, and what resolved them.

use serde::{Deserialize, Serialize};

use crate::{
    base::{Owner, RunId, ThreadId, Timestamp},
    thread::{Resolution, Wait, WaitKind},
};

/// A wait, with how it stands.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WaitRecord {
    pub wait: Wait,
    pub status: WaitStatus,
    /// New input has passed its call by, so it does not hold its thread up.
    pub kept: bool,
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub run_id: RunId,
    pub agent: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub verdict: Option<Verdict>,
}

/// Why a wait can no longer be resolved.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the {} is no longer pending: {reason}", kind.noun())]
pub(crate) struct NotPending {
    kind: WaitKind,
    reason: String,
}

impl WaitRecord {
    /// It expires on time, even if no node is there to see it.
    pub fn check_open(&self) -> Result<(), NotPending> {
        let kind = self.wait.kind();
        let verb = if kind == WaitKind::Approval { "decided" } else { "resolved" };
        let reason = match (self.status, &self.verdict, self.expires_at) {
            (_, Some(Verdict { by: Some(by), at, .. }), _) => format!("it was {verb} by `{by}` at {at}"),
            (WaitStatus::Decided, Some(Verdict { at, .. }), _) => format!("it was {verb} at {at}"),
            (WaitStatus::Pending, _, due) if due.is_none_or(|due| due > Timestamp::now()) => return Ok(()),
            (WaitStatus::Pending | WaitStatus::Expired, _, Some(due)) => format!("it expired at {due}"),
            _ => "it was abandoned".to_owned(),
        };
        Err(NotPending { kind, reason })
    }

    /// For someone who has tried another way.
    pub fn how_it_is_resolved(&self) -> String {
        let id = &self.wait.id;
        match self.wait.kind() {
            WaitKind::Approval => format!("`{id}` is an approval; decide it at /approvals/{id}/resume"),
            WaitKind::Callback => format!("`{id}` is a callback, which only a POST to its own URL resolves"),
            WaitKind::Timer => format!("`{id}` is a timer, which only the clock or a new message ends"),
            WaitKind::Authorization => format!("`{id}` is a sign-in, which only the thread's owner can finish"),
            WaitKind::Question | WaitKind::ClientTool => format!("`{id}` is for its owner, at /waits/{id}/resolve"),
        }
    }
}

/// Who resolved a wait, how and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    #[serde(rename = "decisions")]
    pub resolution: Resolution,
    /// `None` for the clock, and for a callback.
    pub by: Option<Owner>,
    pub at: Timestamp,
    pub resumed_run: RunId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ApprovalStatus")]
pub(crate) enum WaitStatus {
    Pending,
    Decided,
    Expired,
    Abandoned,
}
