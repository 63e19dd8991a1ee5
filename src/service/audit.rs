//! Reading the audit record, and adding what no other operation does.

use super::{Listing, Result, Service};
use crate::domain::{AuditEntry, AuditQuery, Scope};

impl Service {
    pub async fn audit_entries(&self, scope: &Scope, query: &AuditQuery, limit: usize) -> Result<Listing<AuditEntry>> {
        Ok(self.store().audit_entries(scope, query, limit).await?)
    }

    pub async fn audit(&self, entry: &AuditEntry) -> Result<()> {
        Ok(self.store().audit(entry).await?)
    }
}
