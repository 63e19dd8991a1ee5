//! Reading a thread's state and history, and updating the state of one that has no run.

use std::sync::Arc;

use super::{
    Result, Service, ServiceError,
    threads::RACES,
    updates::{checked_update, settable},
};
use crate::{
    base::{CheckpointId, Namespace, ThreadId, ThreadKey},
    domain::{Scope, StateInput, Thread},
    engine::CommitBuilder,
    fairness::{Held, offload_if_large},
    history::History,
    store::StatusUpdate,
    thread::{Entry, Next, Source, ThreadState, Update},
};

/// A client's update of a thread's state.
pub(crate) struct StateChange {
    pub values: StateInput,
    /// Without one, what is due stays due.
    pub as_node: Option<AsNode>,
    /// Start a new branch from this checkpoint.
    pub from: Option<CheckpointId>,
}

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

impl Service {
    /// A thread's newest state, counted against the owner of the request at hand.
    pub async fn held_state(&self, thread: &Thread) -> Result<Held<Arc<ThreadState>>> {
        Ok(self.journals().held_state_at(thread.key, thread.head).await?)
    }

    pub async fn history(&self, thread: ThreadKey) -> Result<History> {
        Ok(self.journals().history(thread).await?)
    }

    /// Adds a checkpoint with an update, after the newest checkpoint or a named one.
    pub async fn update_state(&self, scope: &Scope, id: ThreadId, change: StateChange) -> Result<CheckpointId> {
        let StateChange { values, as_node, from } = change;
        let update = self.checked_for(&self.thread(scope, id).await?, values)?;
        for _ in 0..RACES {
            let thread = self.idle_thread(scope, id).await?;
            let newest = self.held_state(&thread).await?;
            let fork = from.filter(|from| newest.main().checkpoint.as_ref().is_none_or(|newest| newest.id != *from));
            let mut builder = CommitBuilder::after((**newest).clone(), thread.epoch.next());
            if let Some(from) = fork {
                let mut history = self.history(thread.key).await?;
                if history.owner_of(from).await? != Some(Namespace::ROOT) {
                    return Err(ServiceError::not_found("checkpoint", from));
                }
                builder =
                    CommitBuilder::after((*history.state_at(Some(from.entry)).await?).clone(), thread.epoch.next());
                builder.push_fork();
            }
            offload_if_large(update.weight() + Held::weight(&newest), || builder.push_change(update.clone())).await;
            builder.check_files(&newest, self.limits()).map_err(ServiceError::invalid)?;
            let main = builder.state.main();
            let next = match as_node {
                None if main.next() == Next::Start => Next::End,
                None => builder.still_due(),
                Some(AsNode::Start | AsNode::Tools) => Next::Model,
                Some(AsNode::Model) => match main.messages.last().filter(|last| !last.calls().is_empty()) {
                    // Calls that were open under an earlier reply are closed first.
                    Some(reply) if main.open.as_ref().is_some_and(|open| open.reply.id != reply.id) => {
                        builder.push_root(Entry::checkpoint(Source::Update, Next::Model));
                        Next::Tools
                    }
                    Some(_) => Next::Tools,
                    None => Next::End,
                },
                Some(AsNode::End) => Next::End,
            };
            builder.push_root(Entry::checkpoint(Source::Update, next));
            let status = StatusUpdate::of(&builder.state, newest.waits().next().is_some());
            let was_first = self.store().amend(&thread, &builder.commit, &[], &status).await?;
            if was_first && let Some(checkpoint) = &builder.state.main().checkpoint {
                return Ok(checkpoint.id);
            }
        }
        Err(ServiceError::thread_busy(id))
    }

    /// Checks an update against the agent that last ran on the thread, or else against any.
    fn checked_for(&self, thread: &Thread, values: StateInput) -> Result<Update> {
        let registry = self.registry();
        let own = thread.metadata.get("graph_id").and_then(|name| registry.get(name.as_str()?));
        checked_update(self.limits(), values, |name| match own {
            Some(known) => settable(&known.agent, name),
            None => registry.iter().find_map(|known| settable(&known.agent, name)),
        })
    }
}
