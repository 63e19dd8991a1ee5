//! Who is asking, and what is within their reach.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    base::{Identity, Object, Owner, Tenant},
    thread::{AccessRole, Deciders, Party},
};

/// Someone whose credential has been checked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Principal {
    /// Stream tokens have it under its first name.
    #[serde(rename = "identity")]
    pub owner: Owner,
    pub roles: Vec<AccessRole>,
    pub groups: Vec<String>,
    /// What their credential says of them, for the config to use. A stream token has no need of it.
    #[serde(skip)]
    pub claims: Object,
    /// The service that acts for them, if the credential is not their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Owner>,
}

impl Principal {
    /// With no groups and no claims.
    pub fn new(owner: Owner, roles: Vec<AccessRole>) -> Self {
        Self { owner, roles, groups: Vec::new(), claims: Object::new(), service: None }
    }

    pub fn has(&self, role: AccessRole) -> bool {
        self.roles.contains(&role)
    }

    /// An admin of the whole server, and not of one tenant.
    pub fn is_operator(&self) -> bool {
        self.has(AccessRole::Admin) && self.owner.tenant_name().is_none()
    }

    /// It goes by names alone. Their [`Scope`] is what keeps them to their tenant.
    pub fn is_among(&self, parties: &[Party]) -> bool {
        parties.iter().any(|party| match party {
            Party::Identity(identity) => **identity == *self.owner.name(),
            Party::Group(group) => self.groups.contains(group),
            Party::Role(role) => self.has(*role),
        })
    }

    /// Every way in which a rule can name them.
    pub fn parties(&self) -> impl Iterator<Item = Party> {
        let (groups, roles) = (self.groups.iter().cloned(), self.roles.iter().copied());
        [Party::Identity(self.owner.identity())]
            .into_iter()
            .chain(groups.map(Party::Group))
            .chain(roles.map(Party::Role))
    }
}

impl Deciders {
    /// `requesters` are the thread's owner and whoever else started the run.
    pub fn admit<'a>(&self, who: &Principal, mut requesters: impl Iterator<Item = &'a Owner>) -> Result<(), String> {
        if !self.named.is_empty() && !who.is_among(&self.named) {
            let named: Vec<_> = self.named.iter().map(Party::to_string).collect();
            return Err(format!("`{}` may not decide this approval; it is for {}", who.owner, named.join(", ")));
        }
        // Whoever started the run may have been given a tenant since.
        let is_them = |requester: &Owner| *requester == who.owner || requester.key() == who.owner.name();
        if self.others_only && requesters.any(is_them) {
            return Err(format!("`{}` may not decide on their own run; another approver must", who.owner));
        }
        Ok(())
    }
}

/// Whose data a request may touch.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Scope {
    /// Owns what the request creates.
    pub owner: Owner,
    /// The same, with their roles and groups. The server's own work has none.
    pub who: Arc<Principal>,
    /// Whether other owners' threads, runs, approvals, crons and assistants are within reach.
    pub everyone: bool,
    /// Whether the approvals addressed to them can be read too, with their threads and runs.
    /// No query that changes a row looks at this.
    pub reviews: bool,
    /// The tenant to which `everyone` and `reviews` are held. Without one they reach all tenants.
    pub within: Option<Tenant>,
    /// The agents that, for them, do not exist.
    pub barred_agents: Vec<String>,
}

impl Scope {
    /// For work on behalf of an owner.
    pub fn of(owner: Owner) -> Self {
        Self::of_caller(Arc::new(Principal::new(owner, Vec::new())))
    }

    /// Reaches only what they own.
    pub fn of_caller(who: Arc<Principal>) -> Self {
        let (owner, within) = (who.owner.clone(), who.owner.tenant());
        Self { owner, who, everyone: false, reviews: false, within, barred_agents: Vec::new() }
    }

    /// For the server's own work. A thread's id names one thread only within a tenant, so look that up as its owner.
    pub fn system() -> Self {
        Self { everyone: true, ..Self::of(Owner::shared()) }
    }

    /// The same caller, for what they have just created.
    pub fn only_own(&self) -> Self {
        Self { everyone: false, reviews: false, within: self.owner.tenant(), ..self.clone() }
    }

    /// The person whom a request means by an identity: the one in the tenant that it is held to.
    pub fn person(&self, identity: &Identity) -> Owner {
        Owner::new(self.within.as_ref(), identity)
    }

    /// Whether someone without a tenant has named one.
    pub fn is_visiting(&self) -> bool {
        self.within.as_deref() != self.owner.tenant_name()
    }

    pub fn may_use(&self, agent: &str) -> bool {
        !self.barred_agents.iter().any(|barred| barred == agent)
    }
}
