//! Which calls need a person. The loop does the pausing, so that no ring can get a call past it.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Filesystem;
use crate::{
    agent::{Gate, Middleware, Runtime},
    files::{OptionFault, Permissions},
    thread::{Deciders, DecisionKind, Party, Review, ToolCall},
};

/// How a person is asked about a tool's calls.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct InterruptOptions {
    /// What they may answer. Default: `approve`, `edit`, `reject` and `respond`.
    pub allowed_decisions: Vec<DecisionKind>,
    /// What they are told. Default: a sentence that names the tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Who alone may decide. Default: the thread's owner, any approver and any admin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvers: Option<Vec<Party>>,
    /// Whether someone may decide on their own run. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_approval: Option<bool>,
}

impl Default for InterruptOptions {
    fn default() -> Self {
        Self { allowed_decisions: DecisionKind::ALL.into(), description: None, approvers: None, self_approval: None }
    }
}

impl InterruptOptions {
    pub fn check(&self) -> Result<(), OptionFault> {
        if self.approvers.as_ref().is_some_and(Vec::is_empty) {
            return Err(OptionFault::new("approvers", "nobody could answer; name someone, or remove this"));
        }
        let remedy = "nobody could answer; list at least one of approve, edit, reject and respond";
        if self.allowed_decisions.is_empty() { Err(OptionFault::new("allowed_decisions", remedy)) } else { Ok(()) }
    }

    fn review(&self, call: &ToolCall) -> Review {
        let usual = || format!("The agent wants to call `{}`, which needs approval.", call.name);
        let review = Review::new(self.description.clone().unwrap_or_else(usual), self.allowed_decisions.clone());
        Review { deciders: self.deciders(), ..review }
    }

    fn deciders(&self) -> Deciders {
        Deciders { named: self.approvers.clone().unwrap_or_default(), others_only: self.self_approval == Some(false) }
    }
}

pub(crate) struct Approvals {
    /// `None` for a tool that never asks, whatever the permissions say.
    pub interrupt_on: IndexMap<String, Option<InterruptOptions>>,
    pub permissions: Arc<Permissions>,
}

impl Approvals {
    pub fn can_ask(&self) -> bool {
        self.interrupt_on.values().any(Option::is_some) || self.permissions.has_interrupts()
    }
}

impl Gate for Approvals {
    fn name(&self) -> &str {
        "HumanInTheLoopMiddleware"
    }

    fn review(&self, call: &ToolCall, _: &Runtime) -> Option<Review> {
        match self.interrupt_on.get(&call.name) {
            Some(options) => options.as_ref().map(|options| options.review(call)),
            None => {
                Filesystem::needs_approval(&self.permissions, call).then(|| InterruptOptions::default().review(call))
            }
        }
    }
}

impl Middleware for Approvals {}
