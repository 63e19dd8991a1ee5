//! Making, finding, copying, pruning and deleting threads.

use std::time::Duration;

use super::{Listing, Result, Service, ServiceError, StateChange, error::if_found};
use crate::{
    base::{EntryId, Object, Owner, RunId, ThreadId, ThreadKey},
    domain::{ErrorCode, NewThread, Page, Scope, Thread, ThreadQuery, ThreadStatus, Ttl},
    engine::CommitBuilder,
    store::StoreError,
    store::{Expired, StatusUpdate},
    thread::Bill,
};

/// How often a change is made again because another got to the thread first.
pub(super) const RACES: usize = 20;

impl Service {
    /// Makes a thread and applies some updates to it. If one is refused, or could not be read, no thread is left.
    pub async fn create_thread(
        &self,
        scope: &Scope,
        new: NewThread,
        changes: Vec<Result<StateChange>>,
    ) -> Result<Thread> {
        self.check_metadata(&new.metadata)?;
        let scope = &scope.only_own();
        let thread = self.store().create_thread(scope, &new).await?;
        if changes.is_empty() {
            return Ok(thread);
        }
        for change in changes {
            let applied = async { self.update_state(scope, new.id, change?).await }.await;
            if let Err(refusal) = applied {
                self.store().delete_thread(scope, new.id, None).await?;
                return Err(refusal);
            }
        }
        self.thread(scope, new.id).await
    }

    /// The same, but if the id is taken by a thread within reach, gives that one unchanged.
    pub async fn ensure_thread(
        &self,
        scope: &Scope,
        new: NewThread,
        changes: Vec<Result<StateChange>>,
    ) -> Result<Thread> {
        let id = new.id;
        if scope.is_visiting()
            && let Some(tenants) = self.find_thread(scope, id).await?
        {
            return Ok(tenants);
        }
        match self.create_thread(scope, new, changes).await {
            Err(taken) if taken.code == ErrorCode::AlreadyExists => self.find_thread(scope, id).await?.ok_or(taken),
            created => created,
        }
    }

    pub async fn thread(&self, scope: &Scope, id: ThreadId) -> Result<Thread> {
        Ok(self.store().thread(scope, id).await?)
    }

    pub async fn find_thread(&self, scope: &Scope, id: ThreadId) -> Result<Option<Thread>> {
        if_found(self.store().thread(scope, id).await)
    }

    pub async fn list_threads(&self, scope: &Scope, query: &ThreadQuery, page: Page) -> Result<Listing<Thread>> {
        self.check_metadata(&query.metadata)?;
        Ok(self.store().list_threads(scope, query, page).await?)
    }

    pub async fn count_threads(&self, scope: &Scope, query: &ThreadQuery) -> Result<i64> {
        self.check_metadata(&query.metadata)?;
        Ok(self.store().count_threads(scope, query).await?)
    }

    /// Merges the top-level keys of `metadata`, and sets the TTL if one is given.
    pub async fn patch_thread(
        &self,
        scope: &Scope,
        id: ThreadId,
        metadata: Object,
        ttl: Option<Ttl>,
    ) -> Result<Thread> {
        Ok(self.store().patch_thread(scope, id, metadata, ttl, self.metadata_limit()).await?)
    }

    /// Does to a thread what its TTL says, if that has run out.
    pub async fn expire_thread(&self, key: ThreadKey, keep_failed: Duration) -> Result<()> {
        match self.store().expire_thread(key, keep_failed).await? {
            Some(Expired::Deleted(thread)) => self.forget_files(&thread.owner, thread.id).await,
            Some(Expired::ToPrune(thread)) => self.prune(&Scope::of(thread.owner), thread.id, 1).await?,
            None => {}
        }
        Ok(())
    }

    /// Deletes a thread, and its sandbox workspace.
    pub async fn delete_thread(&self, scope: &Scope, id: ThreadId) -> Result<()> {
        let at_work = match self.spent_by_run_at_work(scope, id).await {
            // A damaged thread can be deleted too.
            Err(StoreError::Unreadable(_)) => None,
            at_work => at_work?,
        };
        let deleted = self.store().delete_thread(scope, id, at_work).await?;
        self.forget_files(&deleted.owner, id).await;
        Ok(())
    }

    async fn spent_by_run_at_work(&self, scope: &Scope, id: ThreadId) -> Result<Option<(RunId, Bill)>, StoreError> {
        let thread = self.store().thread(scope, id).await?;
        if thread.status != ThreadStatus::Busy {
            return Ok(None);
        }
        let state = self.catalog.state(&thread).await?;
        Ok(state.run.as_ref().map(|header| (header.run_id, state.spent_by(header.run_id))))
    }

    /// Any of the agents may have run on the thread.
    async fn forget_files(&self, owner: &Owner, thread: ThreadId) {
        for registered in self.registry().iter() {
            registered.agent.files.files.forget_thread(owner, thread).await;
        }
    }

    /// A new thread with the same checkpoints. Its open calls are new calls, with waits of their own.
    pub async fn copy_thread(&self, scope: &Scope, id: ThreadId) -> Result<Thread> {
        let source = self.store().thread(scope, id).await?;
        let mut history = self.history(source.key).await?;
        if source.owner != scope.owner {
            self.copy_chunks(&source, &scope.owner).await?;
        }
        let epoch = history.head().map(EntryId::epoch).unwrap_or_default().next();
        let mut renewal = CommitBuilder::after((*history.state_at(history.head()).await?).clone(), epoch);
        renewal.push_renewal(&[]);
        let (commit, status) = (renewal.commit_if_any(), StatusUpdate::of(&renewal.state, false));
        let copy = self.store().copy_thread(scope, &source, history.commits(), commit, &status).await?;
        self.thread(&scope.only_own(), copy).await
    }

    /// Drops other branches, and all but the newest checkpoints of the current one.
    pub async fn prune(&self, scope: &Scope, id: ThreadId, keep: usize) -> Result<()> {
        for _ in 0..RACES {
            let thread = self.idle_thread(scope, id).await?;
            let mut history = self.history(thread.key).await?;
            let Some(pruned) = history.pruned(keep).await? else { return Ok(()) };
            let was_first = self.store().replace_commits(&thread, &pruned).await?;
            if was_first {
                return Ok(self.store().free_space().await?);
            }
        }
        Err(ServiceError::thread_busy(id))
    }

    pub(super) async fn idle_thread(&self, scope: &Scope, id: ThreadId) -> Result<Thread> {
        let thread = self.store().thread(scope, id).await?;
        if thread.status == ThreadStatus::Busy { Err(ServiceError::thread_busy(id)) } else { Ok(thread) }
    }
}
