//! Ends of background tasks that their parents may not know of yet.
//!
//! A row commits with the end of the task's run. It takes no lock on the parent, which may be
//! locking the task's thread just then.

use super::{Result, Store, sql::sql, writes::Writes};
use crate::{
    base::{Owner, RunId, ThreadId},
    domain::RunInfo,
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Notice {
    pub run: RunId,
    pub task: ThreadId,
    pub parent: ThreadId,
    pub owner: Owner,
}

impl Store {
    /// Some notices whose parents have no run. One that has will look for itself.
    pub async fn due_notices(&self, limit: usize) -> Result<Vec<Notice>> {
        let rows = self.db.all(sql!(
            "SELECT * FROM @notices AS notice WHERE NOT EXISTS (SELECT 1 FROM @threads \
             WHERE thread_id = notice.parent_id AND owner = notice.owner AND active_runs > 0) LIMIT $1",
            limit,
        ));
        (rows.await?.iter())
            .map(|row| {
                let (run, task, parent) = (row.get("run_id")?, row.get("task_id")?, row.get("parent_id")?);
                Ok(Notice { run, task, parent, owner: row.get("owner")? })
            })
            .collect()
    }

    pub async fn drop_notice(&self, notice: &Notice) -> Result<()> {
        self.db.all(sql!("DELETE FROM @notices WHERE run_id = $1", notice.run)).await.map(drop)
    }
}

/// Does nothing unless the run is a task's whose parent wants to be told.
pub(super) fn add(writes: &mut Writes, run: &RunInfo) {
    if let Some(parent) = run.spec.parent_to_notify() {
        let insert = "INSERT INTO @notices (run_id, task_id, parent_id, owner) SELECT $1, $2, $3, $4 WHERE @allowed";
        writes.push(sql!(insert, run.id, run.thread_id, parent, run.owner));
    }
}
