//! Waits as they are listed, and what resolved them.

use serde::{Deserialize, Serialize};

use super::Principal;
use crate::{
    base::{Object, Owner, RunId, ThreadId, Timestamp},
    thread::{CallStatus, Resolution, Wait, WaitKind},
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

    /// Says why not, unless they may decide it. `started_by` is who started its run, if the owner did not.
    pub fn check_decider(&self, who: &Principal, started_by: Option<&Owner>) -> Result<(), String> {
        let requesters = || [&self.owner].into_iter().chain(started_by);
        self.wait.requests().iter().try_for_each(|request| request.review.deciders.admit(who, requesters()))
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

/// What one person should know of an approval, beyond its record.
#[derive(Debug)]
pub(crate) struct ApprovalDetails {
    /// Why they may not decide it, if so.
    pub refusal: Option<String>,
    /// Its run's, with stars for secrets.
    pub context: Object,
    /// One for each request.
    pub actions: Vec<ActionDetails>,
}

#[derive(Debug, Default)]
pub(crate) struct ActionDetails {
    /// Whether the file is no longer what the diff is against. `None` if that is not known, or no longer matters.
    pub file_changed: Option<bool>,
    /// How the call stands in the run that carries the decision out, with its error.
    pub outcome: Option<(CallStatus, Option<String>)>,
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
