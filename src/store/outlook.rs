//! The heartbeat, and the one poll that stands behind all of a node's hints.

use std::time::Duration;

use super::{LEASE, Result, Store, StoreError, sql::sql};
use crate::thread::{NodeId, Timestamp};

/// What there is to do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Outlook {
    /// This node has runs.
    pub held: bool,
    /// A node whose lease has lapsed has runs.
    pub stranded: bool,
    /// Some runs have no node.
    pub queued: bool,
    pub crons: bool,
    pub expiries: bool,
    pub deliveries: bool,
    pub notices: bool,
}

impl Store {
    /// Says that this node is alive, by the database's clock, and finds what is due within `horizon`.
    ///
    /// It is one statement, since waking an idle database costs more than all that this asks of it.
    pub async fn heartbeat(&self, node: NodeId, horizon: Duration) -> Result<Outlook> {
        let beat = "INSERT INTO @nodes VALUES ($1, @now) ON CONFLICT (node) DO UPDATE SET seen_at = excluded.seen_at";
        // SQLite has one node, whose death needs no detecting.
        let beat = if self.is_shared() { format!("WITH beat AS ({beat})") } else { String::new() };
        let look = format!(
            "{beat}SELECT count(*) FILTER (WHERE node = $1) AS held, \
               count(*) FILTER (WHERE node <> $1 AND node NOT IN (SELECT node FROM @nodes WHERE seen_at > @now - $2)) \
                 AS stranded, \
               count(*) FILTER (WHERE node IS NULL AND not_before <= @now + $3) AS queued, \
               (SELECT min(due_at) FROM @crons WHERE due_at IS NOT NULL) - $4 AS cron, \
               (SELECT expires_at {} LIMIT 1) - $4 AS expiry, \
               (SELECT min(due_at) FROM @deliveries) - @now AS delivery, \
               (SELECT count(*) FROM @notices) AS notices \
             FROM @runs WHERE ending IS NULL",
            self.expiring_approvals(),
        );
        let row = self.heartbeat_db.one(sql!(look, node, LEASE, horizon, Timestamp::now() + horizon)).await?;
        let row = row.ok_or_else(|| StoreError::Broken("counting gave no row".into()))?;
        let any = |count| row.get::<i64>(count).map(|count| count > 0);
        let is_due = |wait| row.optional::<i64>(wait).map(|wait| wait.is_some_and(|wait| wait <= 0));
        Ok(Outlook {
            held: any("held")?,
            stranded: any("stranded")?,
            queued: any("queued")?,
            crons: is_due("cron")?,
            expiries: is_due("expiry")?,
            deliveries: is_due("delivery")?,
            notices: any("notices")?,
        })
    }
}
