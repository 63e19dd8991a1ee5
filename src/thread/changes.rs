//! What each of the main agent's checkpoints changed, which is far less than its whole state.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc};

use super::*;

/// Which checkpoints a page of changes holds.
#[derive(Debug, Default)]
pub(crate) struct ChangesQuery {
    /// Only those made in these epochs, such as a run's.
    pub epochs: Option<RangeInclusive<Epoch>>,
    /// Only those older than this one.
    pub before: Option<CheckpointId>,
    pub limit: usize,
}

/// A checkpoint's state, and how it differs from its parent's.
#[derive(Debug)]
pub(crate) struct Difference {
    pub checkpoint: Checkpoint,
    pub view: View,
    pub changed: Changed,
    pub removed_messages: Vec<MessageId>,
}

impl Tree {
    /// Newest first, on all branches.
    pub fn changes(&self, query: &ChangesQuery) -> Vec<Difference> {
        let older = |id: &CheckpointId| query.before.is_none_or(|before| id.entry < before.entry);
        let wanted = |id: &CheckpointId| query.epochs.as_ref().is_none_or(|epochs| epochs.contains(&id.entry.epoch()));
        let page: Vec<_> = self.checkpoints(&Namespace::ROOT).filter(older).filter(wanted).take(query.limit).collect();
        let mut state = ThreadState::default();
        let mut differences: Vec<_> = page.iter().rev().filter_map(|id| self.difference(&mut state, *id)).collect();
        differences.reverse();
        differences
    }

    /// The checkpoint of the current branch that brought a message, or that last replaced it.
    pub fn change_of(&self, message: &MessageId) -> Option<Difference> {
        let mut closing = None;
        for (id, Record(_, entry)) in self.ancestry(self.head()).filter(|(_, Record(writer, _))| writer.is_root()) {
            closing = history::checkpoint_id(id, entry).or(closing);
            if writes(entry, message) {
                return self.difference(&mut ThreadState::default(), closing?);
            }
        }
        None
    }

    /// The subagent that a call of the current branch started, as far as it has got.
    pub fn delegate_of(&self, call: &CallId) -> Option<AgentState> {
        let chain: Vec<_> = self.ancestry(self.head()).collect();
        let (mut state, mut namespace, mut delegate) = (ThreadState::default(), None, None);
        for (id, record @ Record(writer, entry)) in chain.into_iter().rev() {
            state.apply(id, record);
            if matches!(entry, Entry::Spawn(_)) && spawning_call(&state, writer) == Some(call) {
                namespace = Some(writer);
            }
            if namespace == Some(writer) {
                delegate = state.agent(writer).cloned().or(delegate);
            }
        }
        delegate
    }

    /// Brings a state to a checkpoint by way of its parent.
    fn difference(&self, state: &mut ThreadState, checkpoint: CheckpointId) -> Option<Difference> {
        let mut earlier = self.ancestry(Some(checkpoint.entry)).skip(1);
        match earlier.find(|(id, record)| history::is_checkpoint_of(&Namespace::ROOT, *id, record)) {
            Some((parent, _)) => self.advance(state, Some(parent)),
            None => *state = ThreadState::default(),
        }
        let before = state.view(&Namespace::ROOT);
        self.advance(state, Some(checkpoint.entry));
        Difference::between(&before, state.view(&Namespace::ROOT))
    }
}

impl Difference {
    fn between(before: &View, mut view: View) -> Option<Self> {
        let (old, new) = (&before.agent, &view.agent);
        let shared = old.messages.iter().zip(&*new.messages).take_while(|(old, new)| Arc::ptr_eq(old, new)).count();
        let mut rest: HashMap<_, _> = old.messages[shared..].iter().map(|message| (&message.id, message)).collect();
        let messages: Vec<_> = new.messages[shared..]
            .iter()
            .filter(|message| rest.remove(&message.id) != Some(message))
            .cloned()
            .collect();
        let removed = old.messages[shared..].iter().map(|message| &message.id).filter(|id| rest.contains_key(id));
        let paths = view.files.keys().chain(before.files.keys().filter(|path| !view.files.contains_key(*path)));
        let names = new.keys.keys().chain(old.keys.keys().filter(|name| !new.keys.contains_key(*name)));
        let changed = Changed {
            messages: messages.iter().map(|message| message.id.clone()).collect(),
            files: paths.filter(|path| before.files.get(*path) != view.files.get(*path)).cloned().collect(),
            keys: names.filter(|name| old.keys.get(*name) != new.keys.get(*name)).cloned().collect(),
        };
        let (checkpoint, removed_messages) = (new.checkpoint.clone()?, removed.cloned().collect());
        // A page would otherwise hold the whole conversation once for each of its checkpoints.
        view.agent.messages = messages.into();
        Some(Self { checkpoint, view, changed, removed_messages })
    }
}

fn writes(entry: &Entry, message: &MessageId) -> bool {
    let updates = |update| Changed::by(update).messages.contains(message);
    match entry {
        Entry::Input(update) | Entry::Change(update) | Entry::Steered { input: update, .. } => updates(update),
        Entry::Finished { result, update, .. } => result.id == *message || updates(update),
        Entry::Reply(reply) => reply.id == *message,
        Entry::Snapshot(state) => state.main().position(message).is_some(),
        _ => false,
    }
}

fn spawning_call<'a>(state: &'a ThreadState, subagent: &Namespace) -> Option<&'a CallId> {
    let open = state.agent(&subagent.parent()?)?.open.as_ref()?;
    open.reply.calls().get(subagent.tasks().last()?.1).map(|call| &call.id)
}
