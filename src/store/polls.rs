//! The polls that stand behind a node's hints. Each is one statement, since waking an idle database
//! costs more than all that they ask of it.

use std::time::{Duration, Instant};

use super::{
    Result, Store, StoreError, migrate,
    sql::{Row, sql},
    waits::OWED_A_RUN,
};
use crate::base::{NodeId, Timestamp};

/// What a heartbeat finds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct QueueSummary {
    /// This node has runs.
    pub held: bool,
    /// A node whose lease has lapsed has runs.
    pub stranded: bool,
    /// The database had no heartbeat of this node's from the last half of a lease. A promoted replica that lagged lacks them.
    pub was_silent: bool,
    /// Some runs have begun and have no node.
    pub released: bool,
    /// A newer release has migrated the database.
    pub outdated: bool,
}

/// Which kinds of timed work there are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Due {
    pub runs: bool,
    pub crons: bool,
    pub deadlines: bool,
    pub deliveries: bool,
    pub notices: bool,
}

impl Store {
    /// Says that this node is alive for another lease, by the database's clock, and sets the node's time by
    /// that clock. It reads only the running runs, so that neither a backlog nor a lock on another table can
    /// cost a node its lease.
    pub async fn heartbeat(&self, node: NodeId, lease: Duration) -> Result<QueueSummary> {
        let look = "SELECT @now AS now, (SELECT max(version) FROM @harnessd_migrations) AS version, \
             (SELECT count(*) FROM @nodes WHERE node = $1 AND seen_at + lease / 2 > @now) AS seen_lately, \
             count(*) FILTER (WHERE node = $1) AS held, count(*) FILTER (WHERE node IS NULL) AS released, \
             count(*) FILTER (WHERE node <> $1 AND node NOT IN (SELECT node FROM @nodes WHERE seen_at + lease > @now)) \
             AS stranded FROM @runs WHERE status = 'running'";
        let beat = "INSERT INTO @nodes (node, seen_at, lease) VALUES ($1, @now, $2) \
             ON CONFLICT (node) DO UPDATE SET seen_at = excluded.seen_at";
        let statement = match self.is_shared() {
            // `look` reads the rows as they were before this heartbeat.
            true => sql!(format!("WITH beat AS ({beat}) {look}"), node, lease),
            // SQLite has one node, whose death needs no detecting.
            false => sql!(look, node),
        };
        let sent = Instant::now();
        let row = counted(self.heartbeat_db.one(statement).await?)?;
        if self.is_shared() {
            Timestamp::follow_database(row.get("now")?, sent.elapsed());
        }
        Ok(QueueSummary {
            held: any(&row, "held")?,
            stranded: any(&row, "stranded")?,
            was_silent: self.is_shared() && !any(&row, "seen_lately")?,
            released: any(&row, "released")?,
            outdated: migrate::is_newer(row.get("version")?),
        })
    }

    /// Runs, crons and deadlines count if they are due within the horizon, and the others only if due now.
    pub async fn due(&self, horizon: Duration) -> Result<Due> {
        let look = format!(
            "SELECT (SELECT min(queued_at) FROM @threads WHERE queued_at IS NOT NULL) - @now - $1 AS run, \
             (SELECT min(due_at) FROM @crons WHERE due_at IS NOT NULL) - @now - $1 AS cron, \
             (SELECT expires_at {} LIMIT 1) - @now - $1 AS deadline, (SELECT unjournaled {OWED_A_RUN} LIMIT 1) AS owed, \
             (SELECT min(due_at) FROM @deliveries) - @now AS delivery, (SELECT count(*) FROM @notices) AS notices",
            self.waits_by_deadline(),
        );
        let row = counted(self.db.one(sql!(look, horizon)).await?)?;
        let is_due = |wait| row.optional::<i64>(wait).map(|wait| wait.is_some_and(|wait| wait <= 0));
        Ok(Due {
            runs: is_due("run")?,
            crons: is_due("cron")?,
            deadlines: is_due("deadline")? || row.optional::<bool>("owed")?.is_some(),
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
