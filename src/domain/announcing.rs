//! Which approvals a webhook is told of.

use super::RunInfo;
use crate::thread::{Party, Wait};

/// An approval must fit each of the lists that is not empty.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Announcing {
    /// Names the webhook in its deliveries, which hold no address since that may be a secret.
    pub key: String,
    pub agents: Vec<String>,
    pub groups: Vec<String>,
    pub tenants: Vec<String>,
}

impl Announcing {
    pub fn covers(&self, asker: &RunInfo, approval: &Wait) -> bool {
        let allows = |list: &[String], name: Option<&str>| list.is_empty() || list.iter().any(|it| Some(&**it) == name);
        let mut approvers = approval.requests().iter().flat_map(|request| &request.review.deciders.named);
        let is_listed = |party: &Party| matches!(party, Party::Group(group) if self.groups.contains(group));
        allows(&self.agents, Some(&asker.spec.agent))
            && allows(&self.tenants, asker.owner.tenant_name())
            && (self.groups.is_empty() || approvers.any(is_listed))
    }
}
