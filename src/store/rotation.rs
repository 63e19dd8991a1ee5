//! Whose queued thread is next: tenants take turns, and within each its owners do.
//!
//! Owners without a tenant count as one tenant.

use std::collections::HashMap;

use super::{
    Result,
    db::Tx,
    sql::{Row, sql},
};
use crate::base::{Owner, Tenant};

/// Past this many tenants the places are forgotten, and each starts again with its first owner.
const MOST_TENANTS: usize = 10_000;

const DUE: &str = "SELECT key FROM @threads WHERE queued_at <= @now";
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
    /// Locks the due thread whose turn it is, and gives its row as `select` has it.
    pub(super) async fn next(&mut self, tx: &mut Tx, select: &str) -> Result<Option<Row>> {
        // The last two choices go on within the same tenant, so a server with only one needs no second query.
        let next_tenant = format!(
            "{select} WHERE key = coalesce(({DUE} AND @tenant > $1 {FIRST}), ({DUE} AND @tenant < $1 {FIRST}), \
             ({DUE} AND @tenant = $1 AND owner > $2 {FIRST_IN_TENANT}), ({DUE} {FIRST}))"
        );
        let (prefix, place) = (Tenant::prefix_of(self.tenant.as_ref()), self.places.get(&self.tenant));
        let Some(mut thread) = tx.one(sql!(next_tenant, prefix, place)).await? else { return Ok(None) };

        let tenant = thread.get::<Owner>("owner")?.tenant();
        if let Some(place) = self.places.get(&tenant).filter(|_| tenant != self.tenant) {
            let next_owner = format!("{select} WHERE key = ({DUE} AND @tenant = $1 AND owner > $2 {FIRST_IN_TENANT})");
            thread = tx.one(sql!(next_owner, Tenant::prefix_of(tenant.as_ref()), place)).await?.unwrap_or(thread);
        }
        if self.places.len() >= MOST_TENANTS {
            self.places.clear();
        }
        self.place_before = self.places.insert(tenant.clone(), thread.get("owner")?);
        self.tenant = tenant;
        Ok(Some(thread))
    }

    /// The last turn's tenant had no room, so the same owner is first when it has.
    pub(super) fn keep_place(&mut self) {
        match self.place_before.take() {
            Some(owner) => self.places.insert(self.tenant.clone(), owner),
            None => self.places.remove(&self.tenant),
        };
    }
}
