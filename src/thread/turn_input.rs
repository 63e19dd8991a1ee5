//! What a client has brought to a thread for its next turn.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;

use super::{FileData, Message, MessageChange, ThreadState, Update};
use crate::base::{MessageId, Namespace, Object};

/// A run's input, with the state updates and the uploads that came before it.
#[derive(Debug, Default)]
pub(crate) struct TurnInput {
    /// Only those that are new to the thread.
    pub messages: Vec<Arc<Message>>,
    pub files: IndexMap<String, Option<Arc<FileData>>>,
    pub keys: Object,
    /// It also changed or removed earlier messages.
    pub edits_messages: bool,
}

#[derive(Default)]
pub(super) struct InputReader {
    next: TurnInput,
    /// The main agent's, to tell new messages from those that a client sends again or edits.
    known: HashMap<MessageId, Arc<Message>>,
}

impl InputReader {
    /// Gives the message that had its id.
    pub fn note(&mut self, message: &Arc<Message>) -> Option<Arc<Message>> {
        self.known.insert(message.id.clone(), message.clone())
    }

    pub fn note_all(&mut self, update: &Update) {
        for change in &update.messages {
            if let MessageChange::Put(message) | MessageChange::InsertAfter(_, message) = change {
                self.note(message);
            }
        }
    }

    /// All that was said before the oldest checkpoint that pruning has left counts as input.
    pub fn start_from(&mut self, pruned: &ThreadState) {
        let files = pruned.files(&Namespace::ROOT);
        self.known = pruned.main().messages.iter().map(|message| (message.id.clone(), message.clone())).collect();
        self.next = TurnInput {
            messages: pruned.main().messages.to_vec(),
            files: files.iter().map(|(path, file)| (path.clone(), Some(file.clone()))).collect(),
            keys: Object::clone(&pruned.main().keys),
            edits_messages: false,
        };
    }

    /// `state` is one that has the update.
    pub fn add(&mut self, update: &Update, state: &ThreadState) {
        for change in &update.messages {
            match change {
                MessageChange::Put(message) | MessageChange::InsertAfter(_, message) => match self.note(message) {
                    Some(earlier) => self.next.edits_messages |= earlier.content != message.content,
                    None => self.next.messages.push(message.clone()),
                },
                MessageChange::Remove(_) | MessageChange::RemoveAll => self.next.edits_messages = true,
            }
        }
        let files = state.files(&Namespace::ROOT);
        let paths = update.files.iter().map(|change| change.path());
        self.next.files.extend(paths.map(|path| (path.to_owned(), files.get(path).cloned())));
        let public = update.keys.iter().filter(|change| !change.private);
        self.next.keys.extend(public.map(|change| (change.name.clone(), change.value.clone())));
    }

    pub fn take(&mut self) -> TurnInput {
        std::mem::take(&mut self.next)
    }
}

impl TurnInput {
    pub(super) fn followed_by(mut self, later: Self) -> Self {
        self.messages.extend(later.messages);
        self.files.extend(later.files);
        self.keys.extend(later.keys);
        self.edits_messages |= later.edits_messages;
        self
    }
}
