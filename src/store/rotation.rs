//! Whose queued thread is next: tenants take turns, and within each its owners do.
//!
//! Owners without a tenant count as one tenant.

use std::collections::HashMap;

use super::{
    Result, codec,
    db::Tx,
    sql::{Param, Row, sql},
};
use crate::base::{Owner, Tenant};

/// Past this many tenants the places are forgotten, and each starts again with its first owner.
const MOST_TENANTS: usize = 10_000;

const DUE: &str = "SELECT key FROM @threads WHERE queued_at <= @now";
const UNLESS_BARRED: &str = "AND owner NOT IN (SELECT value FROM @each_text $3 @each_text_end) \
     AND @tenant NOT IN (SELECT value FROM @each_text $3 @each_text_end)";
const FIRST: &str = "ORDER BY @tenant, owner, queued_at LIMIT 1 @try_lock";
/// With `@tenant` in this order too, SQLite would sort instead of using the index.
const FIRST_IN_TENANT: &str = "ORDER BY owner, queued_at LIMIT 1 @try_lock";

/// How far one node has come in the rotation.
#[derive(Default)]
pub(crate) struct Rotation {
    /// The tenant that had the last turn.
    tenant: Option<Tenant>,
    /// The owner who had each tenant's last turn.
    places: HashMap<Option<Tenant>, Owner>,
    /// What the last turn replaced there.
    place_before: Option<Owner>,
}

impl Rotation {
    /// Locks the due thread whose turn it is, and gives its row as `select` has it. `barred` are owners who get no
    /// turn, and the shared owners of tenants that get none.
    pub(super) async fn next(&mut self, tx: &mut Tx, select: &str, barred: &[Owner]) -> Result<Option<Row>> {
        let due = if barred.is_empty() { DUE.to_owned() } else { format!("{DUE} {UNLESS_BARRED}") };
        let query = |text: String, tenant: Option<&Tenant>, place: Option<&Owner>| {
            let mut query = sql!(text, Tenant::prefix_of(tenant), place);
            query.values.extend((!barred.is_empty()).then(|| codec::to_json(barred).value()));
            query
        };
        // The last two choices go on within the same tenant, so a server with only one needs no second query.
        let next_tenant = format!(
            "{select} WHERE key = coalesce(({due} AND @tenant > $1 {FIRST}), ({due} AND @tenant < $1 {FIRST}), \
             ({due} AND @tenant = $1 AND owner > $2 {FIRST_IN_TENANT}), ({due} {FIRST}))"
        );
        let next_tenant = query(next_tenant, self.tenant.as_ref(), self.places.get(&self.tenant));
        let Some(mut thread) = tx.one(next_tenant).await? else { return Ok(None) };

        let tenant = thread.get::<Owner>("owner")?.tenant();
        if let Some(place) = self.places.get(&tenant).filter(|_| tenant != self.tenant) {
            let next_owner = format!("{select} WHERE key = ({due} AND @tenant = $1 AND owner > $2 {FIRST_IN_TENANT})");
            thread = tx.one(query(next_owner, tenant.as_ref(), Some(place))).await?.unwrap_or(thread);
        }
        if self.places.len() >= MOST_TENANTS {
            self.places.clear();
        }
        self.place_before = self.places.insert(tenant.clone(), thread.get("owner")?);
        self.tenant = tenant;
        Ok(Some(thread))
    }

    /// The last turn could not be used, so its owner does not lose their place within their tenant.
    pub(super) fn keep_place(&mut self) {
        match self.place_before.take() {
            Some(owner) => self.places.insert(self.tenant.clone(), owner),
            None => self.places.remove(&self.tenant),
        };
    }
}
