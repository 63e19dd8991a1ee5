//! The audit record. Nothing here changes a row, and only its age deletes one.

use std::time::Duration;

use super::{
    Result, Store, codec,
    listing::{Listing, Table},
    sql::{Row, Sql, sql},
};
use crate::{
    base::{AuditId, Timestamp},
    domain::{AuditEntry, AuditQuery, Page, Scope},
};

static AUDIT: Table<AuditEntry> = Table {
    from: "@audit",
    columns: "audit_id, at, owner, actor",
    json: &[],
    packed: &["event"],
    identify: |query, row| Ok(query.push_with(" AND audit_id = ?", row.get::<AuditId>("audit_id")?)),
    decode: entry_from,
};

/// How many old entries one sweep drops.
const DROPPED_AT_ONCE: usize = 10_000;

impl Store {
    pub async fn audit(&self, entry: &AuditEntry) -> Result<()> {
        self.db.all(insertion(entry)).await.map(drop)
    }

    pub async fn audit_entries(&self, scope: &Scope, query: &AuditQuery, limit: usize) -> Result<Listing<AuditEntry>> {
        let page = Page { limit, offset: 0 };
        let (following, order) = if query.newest_first {
            ("audit_id < ?", " ORDER BY audit_id DESC")
        } else {
            ("audit_id > ?", " ORDER BY audit_id")
        };
        let search = (AUDIT.select(page).push(" WHERE true").and_in_reach_of(scope))
            .and(following, query.after)
            .and("audit_id >= ?", query.from.map(AuditId::first_at))
            .and("audit_id < ?", query.until.map(AuditId::first_at))
            .and("owner = ?", query.owner.as_ref())
            .and("actor = ?", query.actor.as_ref())
            .and("kind = ?", query.kind)
            .push(order)
            .page(page);
        Listing::read(&self.db, &AUDIT, || self.db.search(search.clone())).await
    }

    pub async fn drop_old_audit_entries(&self, keep: Duration) -> Result<()> {
        let drop_old = "DELETE FROM @audit WHERE audit_id IN \
             (SELECT audit_id FROM @audit WHERE audit_id < $1 ORDER BY audit_id LIMIT $2)";
        self.db.all(sql!(drop_old, AuditId::first_at(Timestamp::now() - keep), DROPPED_AT_ONCE)).await.map(drop)
    }
}

impl Listing<AuditEntry> {
    /// The id at a place, even of an entry that cannot be decoded.
    pub fn id(&self, place: usize) -> Result<Option<AuditId>> {
        self.listed(place).map(|row| row.get("audit_id")).transpose()
    }
}

/// It may be sent twice.
pub(super) fn insertion(AuditEntry { id, at, owner, actor, event }: &AuditEntry) -> Sql {
    let insert = "INSERT INTO @audit (audit_id, at, owner, actor, kind, event) SELECT $1, $2, $3, $4, $5, $6 \
         WHERE @allowed ON CONFLICT DO NOTHING";
    sql!(insert, id, at, owner, actor, event.kind(), codec::pack(event))
}

fn entry_from(row: &Row) -> Result<AuditEntry> {
    Ok(AuditEntry {
        id: row.get("audit_id")?,
        at: row.get("at")?,
        owner: row.get("owner")?,
        actor: row.optional("actor")?,
        event: row.unpack("event")?,
    })
}
