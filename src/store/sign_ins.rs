//! People's sealed tokens. Each sealing gives another text, so the text also tells one version from the next.

use std::time::Duration;

use super::{
    Result, Store, audit,
    sql::{Row, Sql, sql},
};
use crate::{
    base::{Owner, Stamp, Timestamp, WaitId},
    domain::{AuditEntry, AuditEvent},
};

/// One person's sign-in to one connection, as it was read.
#[derive(Clone)]
pub(crate) struct StoredSignIn {
    pub owner: Owner,
    pub connection: String,
    pub signed_in_at: Timestamp,
    pub sealed_tokens: String,
}

impl Store {
    pub async fn sign_in(&self, owner: &Owner, connection: &str) -> Result<Option<StoredSignIn>> {
        let select = sql!("SELECT * FROM @sign_ins WHERE owner = $1 AND connection = $2", owner, connection);
        self.db.one(select).await?.as_ref().map(sign_in_from).transpose()
    }

    pub async fn sign_ins(&self, owner: &Owner) -> Result<Vec<StoredSignIn>> {
        let select = sql!("SELECT * FROM @sign_ins WHERE owner = $1 ORDER BY connection", owner);
        self.db.all(select).await?.iter().map(sign_in_from).collect()
    }

    /// Replaces any earlier one, and commits `entry` with that. False if its wait is no longer pending: the lock on
    /// that keeps a sign-in from slipping in behind an erasure.
    pub async fn save_sign_in(
        &self,
        wait: &WaitId,
        connection: &str,
        sealed_tokens: &str,
        entry: &AuditEntry,
    ) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let pending = sql!("SELECT 1 FROM @approvals WHERE approval_id = $1 AND status = 'pending' @share", wait);
        if tx.one(pending).await?.is_none() {
            return Ok(false);
        }
        let upsert = "INSERT INTO @sign_ins (owner, connection, signed_in_at, tokens) VALUES ($1, $2, $3, $4) \
             ON CONFLICT (owner, connection) DO UPDATE SET signed_in_at = $3, tokens = $4, refreshing_until = NULL";
        tx.run(sql!(upsert, entry.owner, connection, entry.at, sealed_tokens)).await?;
        tx.run(audit::insertion(entry)).await?;
        tx.commit().await.map(|()| true)
    }

    /// Takes the right to refresh these tokens for a while. False if another has it, or they have been replaced.
    pub async fn claim_refresh(&self, sign_in: &StoredSignIn, refresher: Stamp, lease: Duration) -> Result<bool> {
        let claim = sql!("UPDATE @sign_ins SET refresher = $1, refreshing_until = @now + $2", refresher, lease);
        let if_free = " AND (refreshing_until IS NULL OR refreshing_until < @now OR refresher = $1) RETURNING 1";
        Ok(self.db.one(claim.where_unchanged(sign_in).push(if_free)).await?.is_some())
    }

    /// Gives that right up, and stores what the tokens now are. False if the sign-in has been ended or replaced meanwhile.
    pub async fn end_refresh(&self, sign_in: &StoredSignIn, sealed_tokens: &str) -> Result<bool> {
        // With the new text too, so that it is safe to send twice.
        let update = "UPDATE @sign_ins SET tokens = $4, refreshing_until = NULL \
             WHERE owner = $1 AND connection = $2 AND tokens IN ($3, $4) RETURNING 1";
        let update = sql!(update, sign_in.owner, sign_in.connection, sign_in.sealed_tokens, sealed_tokens);
        Ok(self.db.one(update).await?.is_some())
    }

    /// Deletes a sign-in and records that, unless its tokens have been replaced. Says whether it did.
    pub async fn end_sign_in(&self, sign_in: &StoredSignIn, by: Option<&Owner>) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        if tx.one(sql!("DELETE FROM @sign_ins").where_unchanged(sign_in).push(" RETURNING 1")).await?.is_none() {
            return Ok(false);
        }
        let event = AuditEvent::SignOut { connection: sign_in.connection.clone() };
        tx.run(audit::insertion(&AuditEntry::new(&sign_in.owner, by, event))).await?;
        tx.commit().await.map(|()| true)
    }
}

impl Sql {
    fn where_unchanged(self, sign_in: &StoredSignIn) -> Self {
        (self.push_with(" WHERE owner = ?", &sign_in.owner))
            .push_with(" AND connection = ?", &sign_in.connection)
            .push_with(" AND tokens = ?", &sign_in.sealed_tokens)
    }
}

fn sign_in_from(row: &Row) -> Result<StoredSignIn> {
    Ok(StoredSignIn {
        owner: row.get("owner")?,
        connection: row.get("connection")?,
        signed_in_at: row.get("signed_in_at")?,
        sealed_tokens: row.get("tokens")?,
    })
}
