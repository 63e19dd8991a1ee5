//! Changes to a thread that has no run: state updates, copies, pruning and deletion.

use super::{Runs, opening::CommitBuilder};
use crate::{
    base::{CheckpointId, EntryId, Namespace, ThreadId},
    domain::{Scope, Thread, ThreadStatus},
    fairness::{Held, offload_if_large},
    store::{Result, StatusUpdate, StoreError},
    thread::{Entry, Next, Source, Update},
};

/// How often a change is made again because another got to the thread first.
const RACES: usize = 20;

/// Which step a state update stands in for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AsNode {
    /// The model is due next.
    Start,
    /// The calls of the last reply are due next, or nothing if it has none.
    Model,
    /// The model is due next.
    Tools,
    /// Nothing is due.
    End,
}

impl Runs {
    /// Deletes a thread, and its sandbox workspace.
    pub async fn delete_thread(&self, scope: &Scope, id: ThreadId) -> Result<()> {
        self.forget_files(&self.store().delete_thread(scope, id).await?).await;
        Ok(())
    }

    /// Any of the agents may have run on the thread.
    pub(super) async fn forget_files(&self, deleted: &Thread) {
        for registered in self.registry().iter() {
            registered.files.forget_thread(&deleted.owner, deleted.id).await;
        }
    }

    /// Adds a checkpoint with an update, after the newest checkpoint or a named one.
    pub async fn update_state(
        &self,
        scope: &Scope,
        id: ThreadId,
        update: Update,
        as_node: Option<AsNode>,
        from: Option<CheckpointId>,
    ) -> Result<CheckpointId> {
        for _ in 0..RACES {
            let thread = self.idle_thread(scope, id).await?;
            let newest = self.held_state(&thread).await?;
            let fork = from.filter(|from| newest.main().checkpoint.as_ref().is_none_or(|newest| newest.id != *from));
            let mut opening = CommitBuilder::after((**newest).clone(), thread.epoch.next());
            if let Some(from) = fork {
                let mut history = self.history(thread.key).await?;
                if history.owner_of(from).await? != Some(Namespace::ROOT) {
                    return Err(StoreError::not_found("checkpoint", from));
                }
                opening =
                    CommitBuilder::after((*history.state_at(Some(from.entry)).await?).clone(), thread.epoch.next());
                opening.push_root(Entry::Renewed);
            }
            offload_if_large(update.weight() + Held::weight(&newest), || opening.push_change(update.clone())).await;
            opening.check_files(&newest, self.limits()).map_err(StoreError::Invalid)?;
            let main = opening.state.main();
            let next = match as_node {
                None if main.next() == Next::Start => Next::End,
                None => opening.still_due(),
                Some(AsNode::Start | AsNode::Tools) => Next::Model,
                Some(AsNode::Model) => match main.messages.last().filter(|last| !last.calls().is_empty()) {
                    // Calls that were open under an earlier reply are closed first.
                    Some(reply) if main.open.as_ref().is_some_and(|open| open.reply.id != reply.id) => {
                        opening.push_root(Entry::checkpoint(Source::Update, Next::Model));
                        Next::Tools
                    }
                    Some(_) => Next::Tools,
                    None => Next::End,
                },
                Some(AsNode::End) => Next::End,
            };
            opening.push_root(Entry::checkpoint(Source::Update, next));
            let status = StatusUpdate::of(&opening.state, newest.pauses().next().is_some());
            if self.store().amend(&thread, &opening.commit, &status).await?
                && let Some(checkpoint) = &opening.state.main().checkpoint
            {
                return Ok(checkpoint.id);
            }
        }
        Err(StoreError::Busy(id))
    }

    /// A new thread with the same checkpoints. Its open calls are new calls, with approvals of their own.
    pub async fn copy_thread(&self, scope: &Scope, id: ThreadId) -> Result<Thread> {
        let source = self.store().thread(scope, id).await?;
        let mut history = self.history(source.key).await?;
        let epoch = history.head().map(EntryId::epoch).unwrap_or_default().next();
        let mut renewal = CommitBuilder::after((*history.state_at(history.head()).await?).clone(), epoch);
        if renewal.state.main().open.is_some() || renewal.state.pauses().next().is_some() {
            renewal.push_renewal();
        }
        let (commit, status) =
            (Some(&renewal.commit).filter(|c| !c.records.is_empty()), StatusUpdate::of(&renewal.state, false));
        let copy = self.store().copy_thread(scope, &source, history.commits(), commit, &status).await?;
        self.store().thread(scope, copy).await
    }

    /// Drops other branches, and all but the newest checkpoints of the current one.
    pub async fn prune(&self, scope: &Scope, id: ThreadId, keep: usize) -> Result<()> {
        for _ in 0..RACES {
            let thread = self.idle_thread(scope, id).await?;
            let mut history = self.history(thread.key).await?;
            let Some(pruned) = history.pruned(keep).await? else { return Ok(()) };
            if self.store().replace_commits(&thread, &pruned).await? {
                return self.store().free_space().await;
            }
        }
        Err(StoreError::Busy(id))
    }

    async fn idle_thread(&self, scope: &Scope, id: ThreadId) -> Result<Thread> {
        let thread = self.store().thread(scope, id).await?;
        if thread.status == ThreadStatus::Busy { Err(StoreError::Busy(id)) } else { Ok(thread) }
    }
}
