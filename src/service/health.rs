//! How this node and its database are doing.

use std::time::Duration;

use tokio::time::timeout;

use super::{Result, Service, ServiceError};
use crate::{domain::ErrorCode, engine::Unready};

/// Less than probes and scrapers wait, so that they get an answer.
const DATABASE_DEADLINE: Duration = Duration::from_secs(4);

impl Service {
    pub async fn ping_database(&self) -> Result<()> {
        Ok(self.store().ping().await?)
    }

    /// Why this node should be sent no work, if it should not.
    pub async fn check_ready(&self) -> Result<()> {
        match timeout(DATABASE_DEADLINE, self.node.check_ready()).await {
            Ok(Ok(())) => Ok(()),
            // Even a failure that no retry will mend, such as a changed password, makes the node unready.
            Ok(Err(Unready::Database(fault))) => Err(ServiceError::database_unavailable(fault)),
            Ok(Err(reason)) => Err(ServiceError::new(ErrorCode::NotReady, reason.to_string())),
            Err(_) => Err(ServiceError::database_unavailable("no answer")),
        }
    }

    /// The metrics that are read when asked for: the name, the meaning and the value of each.
    pub async fn gauges(&self) -> Vec<(&'static str, &'static str, f64)> {
        // Before the query, which takes a connection itself.
        let pool = self.store().pool_use();
        let (active, limit) = self.node.load();
        let backlog = timeout(DATABASE_DEADLINE, self.store().backlog()).await.ok().and_then(Result::ok);
        let mut gauges = vec![
            ("active_runs", "Runs that this node executes", active as f64),
            ("active_runs_limit", "The most that it may", limit as f64),
            ("database_connections_in_use", "Of this node's pool", pool.in_use as f64),
            ("database_connections_open", "Of this node's pool", pool.open as f64),
            ("database_connections_limit", "Of this node's pool", pool.limit as f64),
            ("database_up", "Whether the database answered this scrape", backlog.is_some().into()),
        ];
        if let Some(backlog) = backlog {
            gauges.extend([
                ("queue_depth", "Runs that wait only for a node", backlog.queued.count as f64),
                ("queue_age_seconds", "Since the oldest of them was due", backlog.queued.longest.as_secs_f64()),
                ("deferred_runs", "Runs that are delayed, or behind another on their thread", backlog.deferred as f64),
                ("pending_approvals", "Approvals that wait for a person", backlog.approvals.count as f64),
                ("pending_approval_age_seconds", "Of the oldest of them", backlog.approvals.longest.as_secs_f64()),
            ]);
        }
        gauges
    }
}
