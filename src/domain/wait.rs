//! Approvals as approvers see them.

use serde::{Deserialize, Serialize};

use crate::{
    base::{Owner, RunId, ThreadId, Timestamp},
    thread::{Decision, Wait},
};

/// A pause as approvers see it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WaitRecord {
    pub wait: Wait,
    pub status: WaitStatus,
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub run_id: RunId,
    pub agent: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub verdict: Option<Verdict>,
}

impl WaitRecord {
    /// Why a person cannot decide it, if they cannot. It expires on time, even if no node is there to see it.
    pub fn why_closed(&self) -> Option<String> {
        let overdue = self.expires_at.filter(|due| *due <= Timestamp::now());
        match (self.status, &self.verdict) {
            (_, Some(Verdict { by: Some(by), at, .. })) => Some(format!("it was decided by `{by}` at {at}")),
            (WaitStatus::Abandoned, _) => Some("it was abandoned".to_owned()),
            (WaitStatus::Pending, _) => overdue.map(|due| format!("it expired at {due}")),
            _ => self.expires_at.map(|due| format!("it expired at {due}")),
        }
    }
}

/// Who decided what, and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub decisions: Vec<Decision>,
    /// `None` when the approval expired.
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
