//! The polls that stand behind a node's hints. Each is one statement, since waking an idle database
//! costs more than all that they ask of it.

use std::time::Duration;

use super::{
    LEASE, Result, Store, StoreError,
    sql::{Row, sql},
};
use crate::thread::{NodeId, Timestamp};

/// Which kinds of unfinished runs there are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Outlook {
    /// This node's.
    pub held: bool,
    /// Those of a node whose lease has lapsed.
    pub stranded: bool,
    /// Those that have no node, and are due within the horizon.
    pub queued: bool,
}

/// Which kinds of timed work there are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Due {
    pub crons: bool,
    pub expiries: bool,
    pub deliveries: bool,
    pub notices: bool,
}

impl Store {
    /// Says that this node is alive, by the database's clock. It reads no table but the runs, so that
    /// a lock on another cannot cost a node its lease.
    pub async fn heartbeat(&self, node: NodeId, horizon: Duration) -> Result<Outlook> {
        let beat = "INSERT INTO @nodes VALUES ($1, @now) ON CONFLICT (node) DO UPDATE SET seen_at = excluded.seen_at";
        // SQLite has one node, whose death needs no detecting.
        let beat = if self.is_shared() { format!("WITH beat AS ({beat}) ") } else { String::new() };
        let look = "SELECT count(*) FILTER (WHERE node = $1) AS held, \
             count(*) FILTER (WHERE node <> $1 AND node NOT IN (SELECT node FROM @nodes WHERE seen_at > @now - $2)) \
             AS stranded, count(*) FILTER (WHERE node IS NULL AND not_before <= @now + $3) AS queued \
             FROM @runs WHERE ending IS NULL";
        let row = counted(self.heartbeat_db.one(sql!(beat + look, node, LEASE, horizon)).await?)?;
        Ok(Outlook { held: any(&row, "held")?, stranded: any(&row, "stranded")?, queued: any(&row, "queued")? })
    }

    /// Crons and expiries count if they are due within the horizon, and the others only if due now.
    pub async fn due(&self, horizon: Duration) -> Result<Due> {
        let look = format!(
            "SELECT (SELECT min(due_at) FROM @crons WHERE due_at IS NOT NULL) - $1 AS cron, \
             (SELECT expires_at {} LIMIT 1) - $1 AS expiry, (SELECT min(due_at) FROM @deliveries) - @now AS delivery, \
             (SELECT count(*) FROM @notices) AS notices",
            self.expiring_approvals(),
        );
        let row = counted(self.db.one(sql!(look, Timestamp::now() + horizon)).await?)?;
        let is_due = |wait| row.optional::<i64>(wait).map(|wait| wait.is_some_and(|wait| wait <= 0));
        Ok(Due {
            crons: is_due("cron")?,
            expiries: is_due("expiry")?,
            deliveries: is_due("delivery")?,
            notices: any(&row, "notices")?,
        })
    }
}

fn counted(row: Option<Row>) -> Result<Row> {
    row.ok_or_else(|| StoreError::Broken("counting gave no row".into()))
}

fn any(row: &Row, count: &str) -> Result<bool> {
    Ok(row.get::<i64>(count)? > 0)
}
