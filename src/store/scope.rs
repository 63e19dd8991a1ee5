//! A [`Scope`] as conditions in SQL. Every query applies one, so a route cannot forget to.
//!
//! An approver's wider reach is only for reading: no statement that locks a thread uses it. A thread's id is unique
//! only within a tenant, so the server's own work looks a thread up as its owner.

use super::{
    ApprovalChange, Result, StoreError,
    sql::{Row, Sql, Terms},
};
use crate::{
    base::{Owner, Tenant},
    domain::Scope,
};

impl Scope {
    /// Whether an approval is one that [`Sql::and_wait_shown_to`] would let through.
    pub fn is_shown(&self, change: &ApprovalChange) -> bool {
        let is_addressed = |theirs: Terms| theirs.0.iter().any(|term| change.terms.0.contains(term));
        let is_within = self.within.is_none() || self.within == change.owner.tenant();
        is_within && (self.everyone || self.owner == change.owner || self.reviewer_terms().is_some_and(is_addressed))
    }

    /// The terms of which an approval that is addressed to them has one.
    fn reviewer_terms(&self) -> Option<Terms> {
        (self.reviews && !self.everyone).then(|| Terms::of_parties(self.who.parties()))
    }
}

impl Sql {
    /// Appends a condition that a row is the caller's own, or for an admin that it is in their tenant.
    pub fn and_in_reach_of(self, scope: &Scope) -> Self {
        if scope.everyone { self.and_within(scope) } else { self.push_with(" AND owner = ?", &scope.owner) }
    }

    /// Appends a test that a row, found by its id, can be changed.
    pub fn and_owned_by(self, scope: &Scope) -> Self {
        self.and_test(|test| test.and_in_reach_of(scope))
    }

    /// Appends a condition that the wait can be read.
    pub fn and_wait_shown_to(self, scope: &Scope) -> Self {
        match scope.reviewer_terms() {
            Some(terms) => (self.and_within(scope).push_with(" AND (owner = ?", &scope.owner))
                .push_with(" OR @terms_meet ? @terms_meet_end)", terms),
            None => self.and_in_reach_of(scope),
        }
    }

    /// Appends a test that a row, found by its id, can be read. `thread` is the column with its thread's key.
    pub fn and_thread_shown_to(self, scope: &Scope, thread: &'static str) -> Self {
        match scope.reviewer_terms() {
            Some(terms) => (self.and_test(|test| test.and_within(scope)))
                .push_with(" AND (owner = ?", &scope.owner)
                .push(" OR EXISTS (SELECT 1 FROM @approvals AS asked WHERE asked.thread = ")
                .push(thread)
                .push_with(" AND @terms_meet ? @terms_meet_end))", terms),
            None => self.and_owned_by(scope),
        }
    }

    /// Appends a condition that a row has the same tenant as this owner, or none if they have none.
    pub fn and_tenant_of(self, owner: &Owner) -> Self {
        self.push_with(" AND @tenant = ?", Tenant::prefix_of(owner.tenant().as_ref()))
    }

    /// `@has_tenant` follows from the rest, but the planner needs it to use the indexes by tenant.
    fn and_within(self, scope: &Scope) -> Self {
        self.and("@has_tenant AND @tenant = ?", scope.within.as_ref().map(|tenant| Tenant::prefix_of(Some(tenant))))
    }
}

/// The row that an id means, of those within reach that have it. Each tenant has its own ids, so someone without a
/// tenant may reach several. They get the one that has none either, and are never given a guess among tenants.
pub(super) fn meant(mut rows: Vec<Row>) -> Result<Option<Row>> {
    if rows.len() < 2 {
        return Ok(rows.pop());
    }
    for row in rows {
        if row.get::<Owner>("owner")?.tenant_name().is_none() {
            return Ok(Some(row));
        }
    }
    Err(StoreError::Refused("several tenants have this id; add `?tenant=NAME` to say whose is meant".to_owned()))
}
