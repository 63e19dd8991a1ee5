//! What each of the main agent's checkpoints changed, which is far less than its whole state.

use std::{collections::HashMap, sync::Arc};

use super::{Changed, Checkpoint, View};
use crate::base::{MessageId, value_weight};

/// A checkpoint's state, and how it differs from its parent's.
#[derive(Debug, PartialEq)]
pub(crate) struct Difference {
    pub checkpoint: Checkpoint,
    pub view: View,
    pub changed: Changed,
    pub removed_messages: Vec<MessageId>,
}

impl Difference {
    /// About how large what it shows is.
    pub fn weight(&self) -> usize {
        let (Changed { files, keys, .. }, view) = (&self.changed, &self.view);
        let files = files.iter().map(|path| path.len() + view.files.get(path).map_or(0, |file| file.content.len()));
        (view.agent.messages.iter().map(|message| message.weight()))
            .chain(files)
            .chain(keys.iter().filter_map(|name| view.key(name)).map(value_weight))
            .chain(self.removed_messages.iter().map(|id| id.len()))
            .sum()
    }

    pub fn between(before: &View, mut view: View) -> Option<Self> {
        let (old, new) = (&before.agent, &view.agent);
        let shared = old.messages.iter().zip(&*new.messages).take_while(|(old, new)| Arc::ptr_eq(old, new)).count();
        let mut rest: HashMap<_, _> = old.messages[shared..].iter().map(|message| (&message.id, message)).collect();
        let messages: Vec<_> = new.messages[shared..]
            .iter()
            .filter(|message| !is_same(rest.remove(&message.id), Some(message)))
            .cloned()
            .collect();
        let removed = old.messages[shared..].iter().map(|message| &message.id).filter(|id| rest.contains_key(id));
        let paths = view.files.keys().chain(before.files.keys().filter(|path| !view.files.contains_key(*path)));
        let names = new.keys.keys().chain(old.keys.keys().filter(|name| !new.keys.contains_key(*name)));
        let changed = Changed {
            messages: messages.iter().map(|message| message.id.clone()).collect(),
            files: paths.filter(|path| !is_same(before.files.get(*path), view.files.get(*path))).cloned().collect(),
            keys: names.filter(|name| old.keys.get(*name) != new.keys.get(*name)).cloned().collect(),
        };
        let (checkpoint, removed_messages) = (new.checkpoint.clone()?, removed.cloned().collect());
        // A page would otherwise hold the whole conversation once for each of its checkpoints.
        view.agent.messages = messages.into();
        Some(Self { checkpoint, view, changed, removed_messages })
    }
}

/// Most of what two states of a thread share is the same in memory, which is far quicker to see.
fn is_same<T: PartialEq>(old: Option<&Arc<T>>, new: Option<&Arc<T>>) -> bool {
    old.zip(new).is_some_and(|(old, new)| Arc::ptr_eq(old, new) || old == new)
}
