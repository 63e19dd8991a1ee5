//! Waking a parent whose background task has news for it.

use std::sync::Arc;

use uuid::Uuid;

use super::{Runs, node::Node};
use crate::{
    base::RunId,
    compile::Registered,
    domain::{InputKind, NewRun, RunOptions, Scope, Strategy, ThreadStatus},
    middleware::is_news,
    store::{Notice, Result, StoreError},
};

const BATCH: usize = 100;

pub(super) async fn run(node: Arc<Node>) {
    let runs = Runs(node);
    loop {
        runs.0.notices_due.notified().await;
        if let Err(error) = deliver(&runs).await {
            tracing::warn!(%error, "cannot wake the parents of background tasks");
        }
    }
}

pub(super) fn starts_tasks(known: &Registered) -> bool {
    !known.explained.design.async_subagents.is_empty()
}

async fn deliver(runs: &Runs) -> Result<()> {
    let notices = runs.store().due_notices(BATCH).await?;
    for notice in &notices {
        match wake(runs, notice).await {
            Ok(()) | Err(StoreError::NotFound(_) | StoreError::Exists(_)) => {}
            // It is looked at again when that run ends.
            Err(StoreError::Busy(_)) => continue,
            Err(error @ StoreError::Unavailable(_)) => return Err(error),
            Err(error) => tracing::warn!(%error, thread_id = %notice.parent, "cannot wake a task's parent"),
        }
        runs.store().drop_notice(notice).await?;
    }
    if notices.len() == BATCH {
        runs.0.notices_due.notify_one();
    }
    Ok(())
}

async fn wake(runs: &Runs, notice: &Notice) -> Result<()> {
    let scope = Scope::of(notice.owner.clone());
    let parent = runs.store().thread(&scope, notice.parent).await?;
    match parent.status {
        ThreadStatus::Busy => return Err(StoreError::Busy(parent.id)),
        // It waits for a person, or a person has stopped it. It is told when it next runs.
        ThreadStatus::Interrupted => return Ok(()),
        ThreadStatus::Idle | ThreadStatus::Error => {}
    }
    let Some(mut spec) = runs.store().latest_run(parent.key).await?.map(|latest| latest.run.spec) else {
        return Ok(());
    };
    let listens = runs.registry().get(&spec.agent).is_some_and(starts_tasks);
    if !listens || !is_news(runs.state(&parent).await?.main(), notice.task, notice.run) {
        return Ok(());
    }
    spec.options = RunOptions { strategy: Strategy::Reject, resumable: true, ..spec.options };
    // Nodes that act on the same notice choose the same id, so there is one run.
    let id = RunId(Uuid::new_v5(&notice.run.0, b"wake"));
    runs.start(&scope, NewRun { id, ..NewRun::new(parent.id, spec, InputKind::Wake) }, None).await.map(drop)
}
