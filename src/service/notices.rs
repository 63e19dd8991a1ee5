//! Waking a parent whose background task has news for it.

use std::sync::Arc;

use uuid::Uuid;

use super::{Result, Service, ServiceError, planner::Planned};
use crate::{
    base::RunId,
    compile::Registered,
    domain::{InputKind, NewRun, RunOptions, Scope, Strategy, ThreadStatus},
    middleware::is_news,
    store::{Notice, ReaderInterest},
};

impl Service {
    /// Starts a run on the parent of a task that has ended, if it is at rest and has not heard of that.
    pub async fn wake_parent(&self, notice: &Notice) -> Result<()> {
        let scope = Scope::of(notice.owner.clone());
        let parent = self.store().thread(&scope, notice.parent).await?;
        match parent.status {
            ThreadStatus::Busy => return Err(ServiceError::thread_busy(parent.id)),
            // A wait holds it up, or a person has stopped it. It is told when it next runs.
            ThreadStatus::Interrupted => return Ok(()),
            ThreadStatus::Idle | ThreadStatus::Error => {}
        }
        let Some(mut spec) = self.store().latest_run(parent.key).await?.map(|latest| latest.run.spec) else {
            return Ok(());
        };
        let listens = self.registry().get(&spec.agent).is_some_and(starts_tasks);
        if !listens || !is_news(self.catalog.state(&parent).await?.main(), notice.task, notice.run) {
            return Ok(());
        }
        spec.options = RunOptions { strategy: Strategy::Reject, resumable: true, ..spec.options };
        // Nodes that act on the same notice choose the same id, so there is one run.
        let id = RunId(Uuid::new_v5(&notice.run.0, b"wake"));
        let run = NewRun { id, ..NewRun::new(parent.id, spec, InputKind::Wake) };
        self.accept(&scope, Planned { run, resolutions: None }, ReaderInterest::Nothing).await.map(drop)
    }
}

pub(crate) fn starts_tasks(known: &Arc<Registered>) -> bool {
    !known.explained.design.async_subagents.is_empty()
}
