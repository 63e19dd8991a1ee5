//! A [`Scope`] as conditions in SQL. Every query applies one, so a route cannot forget to.

use super::{
    ApprovalChange,
    sql::{Sql, Terms},
};
use crate::{base::Owner, domain::Scope};

impl Scope {
    /// Whether an approval is one that [`Sql::and_wait_shown_to`] would let through.
    pub fn is_shown(&self, change: &ApprovalChange) -> bool {
        let is_addressed = |(_, theirs): (_, Terms)| theirs.0.iter().any(|term| change.terms.0.contains(term));
        self.only().is_none_or(|owner| *owner == change.owner) || self.reviewer().is_some_and(is_addressed)
    }

    /// The owner that rows must have, if any.
    pub(super) fn only(&self) -> Option<&Owner> {
        (!self.everyone).then_some(&self.identity)
    }

    /// The owner, and the terms of which an approval that is addressed to them has one.
    fn reviewer(&self) -> Option<(&Owner, Terms)> {
        self.only().filter(|_| self.reviews).map(|owner| (owner, Terms::of_parties(self.who.parties())))
    }
}

impl Sql {
    /// Appends a test that a row, found by its id, can be changed.
    pub fn and_owned_by(self, scope: &Scope) -> Self {
        self.and_test(|test| test.and("owner = ?", scope.only()))
    }

    /// Appends a condition that the wait can be read.
    pub fn and_wait_shown_to(self, scope: &Scope) -> Self {
        match scope.reviewer() {
            Some((owner, terms)) => {
                self.push_with(" AND (owner = ?", owner).push_with(" OR @terms_meet ? @terms_meet_end)", terms)
            }
            None => self.and("owner = ?", scope.only()),
        }
    }

    /// Appends a test that a row, found by its id, can be read. `thread` is the column with its thread's key.
    pub fn and_thread_shown_to(self, scope: &Scope, thread: &'static str) -> Self {
        match scope.reviewer() {
            Some((owner, terms)) => (self.push_with(" AND (owner = ?", owner))
                .push(" OR EXISTS (SELECT 1 FROM @approvals AS asked WHERE asked.thread = ")
                .push(thread)
                .push_with(" AND @terms_meet ? @terms_meet_end))", terms),
            None => self.and_owned_by(scope),
        }
    }
}
