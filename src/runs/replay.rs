//! Folds the journal alongside stored events, which hold only the id of the state that they show.

use std::sync::Arc;

use super::{node::Node, patiently};
use crate::{
    store::Result,
    thread::{Event, EventKind, Head, Sight, ThreadKey, ThreadState, Tree},
};

#[derive(Default)]
pub(super) struct Replay {
    tree: Tree,
    /// The head of `tree`.
    head: Option<Head>,
    state: ThreadState,
}

impl Replay {
    /// Leaves the view out if the entry has been rolled back or pruned.
    pub async fn fill_in(&mut self, event: &mut Arc<Event>, node: &Node, thread: ThreadKey) -> Result<()> {
        let EventKind::Moment(_, Sight { entry, view: None }) = event.kind else { return Ok(()) };
        if entry > self.tree.head() {
            self.read_on(node, thread).await?;
        }
        self.tree.advance(&mut self.state, entry);
        let view = (self.state.head == entry).then(|| self.state.view(&event.namespace).into());
        if let EventKind::Moment(_, sight) = &mut Arc::make_mut(event).kind {
            sight.view = view;
        }
        Ok(())
    }

    async fn read_on(&mut self, node: &Node, thread: ThreadKey) -> Result<()> {
        if let Some(known) = self.head
            && let Some(newer) = patiently(|| node.store.commits_after(thread, known)).await?
        {
            self.tree.extend(newer.tree);
            self.head = newer.head;
            return Ok(());
        }
        let all = patiently(|| node.store.commits(thread)).await?;
        *self = Self { tree: all.tree, head: all.head, state: ThreadState::default() };
        Ok(())
    }
}
