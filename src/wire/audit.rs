//! The audit record.

use schemars::JsonSchema;
use serde::Serialize;

use super::Time;
use crate::{
    base::{AuditId, Owner},
    domain::{self, AuditEvent},
};

/// Something that was done to, for or about a person.
#[derive(Serialize, JsonSchema)]
pub(crate) struct AuditEntry<'a> {
    /// Give it as `after` to go on from here.
    audit_id: AuditId,
    at: Time,
    /// Whom it is about.
    user: &'a str,
    tenant: Option<&'a str>,
    /// Who did it, or null for the clock.
    by: Option<&'a str>,
    by_tenant: Option<&'a str>,
    #[serde(flatten)]
    event: &'a AuditEvent,
}

impl<'a> From<&'a domain::AuditEntry> for AuditEntry<'a> {
    fn from(domain::AuditEntry { id, at, owner, actor, event }: &'a domain::AuditEntry) -> Self {
        Self {
            audit_id: *id,
            at: Time(*at),
            user: owner.name(),
            tenant: owner.tenant_name(),
            by: actor.as_ref().map(Owner::name),
            by_tenant: actor.as_ref().and_then(Owner::tenant_name),
            event,
        }
    }
}
