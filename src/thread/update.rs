//! Changes to an agent's state. They say how they merge, so folding needs no config.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FileData, Message, Role};
use crate::base::{ChunkId, MessageId, Object, Stamp, Timestamp, is_default};

/// A set of changes that apply together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Update {
    #[serde(skip_serializing_if = "is_default")]
    pub messages: Vec<MessageChange>,
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<FileChange>,
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Vec<KeyChange>,
    #[serde(skip_serializing_if = "is_default")]
    pub workspace: Option<Workspace>,
}

/// One version of a thread's durable workspace.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Workspace {
    pub root: ChunkId,
    /// Drawn anew by each change on a node's disk, and kept by a client's. So versions of one origin differ in nothing
    /// that a workspace excludes.
    pub origin: Stamp,
}

impl Workspace {
    /// A thread begins without a version, and with an empty workspace.
    pub fn origin_of(version: Option<Self>) -> Stamp {
        version.map(|version| version.origin).unwrap_or_default()
    }
}

impl Update {
    pub fn ends_with_users_message(&self) -> bool {
        matches!(self.messages.last(), Some(MessageChange::Put(message)) if message.role == Role::Human)
    }

    pub fn message(message: Message) -> Self {
        Self { messages: vec![MessageChange::Put(message.into())], ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.files.is_empty() && self.keys.is_empty() && self.workspace.is_none()
    }

    /// Whether a client could tell that it was applied.
    pub fn is_visible(&self) -> bool {
        !self.messages.is_empty() || !self.files.is_empty() || self.keys.iter().any(|key| !key.private)
    }

    pub fn extend(&mut self, more: Self) {
        self.messages.extend(more.messages);
        self.files.extend(more.files);
        self.keys.extend(more.keys);
        self.workspace = more.workspace.or(self.workspace);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MessageChange {
    /// Replaces the message with this id in place, or else appends.
    Put(Arc<Message>),
    InsertAfter(MessageId, Arc<Message>),
    Remove(MessageId),
    RemoveAll,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FileChange {
    Put(String, Arc<FileData>),
    /// Keeps the cost of an edit near its own size, whatever the file's.
    Splice {
        path: String,
        splices: Vec<Splice>,
        at: Timestamp,
    },
    Remove(String),
}

/// Replaces a range of bytes. The splices of one change are in order and do not overlap.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Splice {
    pub start: usize,
    pub end: usize,
    pub text: String,
}

impl FileChange {
    /// The cheapest change that turns `old` into `new`, which keeps the time of creation.
    pub fn between(path: String, old: Option<&FileData>, mut new: FileData) -> Self {
        let Some(old) = old else { return Self::Put(path, new.into()) };
        let splice = Splice::between(&old.content, &new.content);
        if old.encoding == new.encoding && splice.text.len() < new.content.len() / 2 {
            return Self::Splice { path, splices: vec![splice], at: new.modified_at };
        }
        new.created_at = old.created_at;
        Self::Put(path, new.into())
    }

    pub fn path(&self) -> &str {
        match self {
            Self::Put(path, _) | Self::Splice { path, .. } | Self::Remove(path) => path,
        }
    }
}

impl Splice {
    /// What lies between the start and the end that two texts share.
    pub fn between(old: &str, new: &str) -> Self {
        let shared = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
        let start = old.floor_char_boundary(shared);
        let (old_rest, new_rest) = (&old[start..], &new[start..]);
        let shared = old_rest.bytes().rev().zip(new_rest.bytes().rev()).take_while(|(a, b)| a == b).count();
        let end = old.ceil_char_boundary(old.len() - shared);
        Self { start, end, text: new[start..new.len() - (old.len() - end)].to_owned() }
    }

    /// `None` if the splices were not made for this text.
    pub fn apply(splices: &[Self], text: &str) -> Option<String> {
        let added: usize = splices.iter().map(|splice| splice.text.len()).sum();
        let mut result = String::with_capacity(text.len() + added);
        let mut copied = 0;
        for splice in splices {
            result.push_str(text.get(copied..splice.start)?);
            result.push_str(&splice.text);
            copied = splice.end;
        }
        result.push_str(text.get(copied..)?);
        Some(result)
    }
}

/// A change to a state key other than `messages` and `files`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyChange {
    pub name: String,
    pub value: Value,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reducer: Reducer,
    #[serde(default, skip_serializing_if = "is_default")]
    pub private: bool,
}

impl KeyChange {
    pub fn public(name: &str, reducer: Reducer, value: Value) -> Self {
        Self { name: name.to_owned(), value, reducer, private: false }
    }

    /// Stored with the thread, but in no output and not handed to other agents.
    pub fn private(name: &str, reducer: Reducer, value: Value) -> Self {
        Self { private: true, ..Self::public(name, reducer, value) }
    }
}

/// How a new value joins a key's old one. With any of them, null removes the key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reducer {
    /// The new value stands.
    #[default]
    Replace,
    /// The new items go after the old.
    Append,
    /// The new object's keys replace the old one's. A null removes its key.
    Merge,
}

impl Reducer {
    /// What to write so that `old` becomes `new`. `None` if nothing can: what is appended to only grows.
    pub fn difference(self, old: Option<&Value>, new: Value) -> Option<Value> {
        match (self, old, new) {
            (Self::Append, Some(Value::Array(old)), Value::Array(mut new)) => {
                new.starts_with(old).then(|| new.split_off(old.len()).into())
            }
            (Self::Merge, Some(Value::Object(old)), Value::Object(mut new)) => {
                let removed: Vec<_> = old.keys().filter(|name| !new.contains_key(*name)).collect();
                new.retain(|name, value| old.get(name) != Some(value));
                new.extend(removed.into_iter().map(|name| (name.clone(), Value::Null)));
                Some(new.into())
            }
            (_, _, new) => Some(new),
        }
    }

    /// An old value of another type, left by an earlier config, is dropped.
    pub fn reduce(self, old: Option<Value>, new: Value) -> Option<Value> {
        match (self, new) {
            (_, Value::Null) => None,
            (Self::Append, new) => {
                let mut items = if let Some(Value::Array(items)) = old { items } else { Vec::new() };
                items.extend(if let Value::Array(more) = new { more } else { vec![new] });
                Some(items.into())
            }
            (Self::Merge, Value::Object(new)) => {
                let mut fields = if let Some(Value::Object(fields)) = old { fields } else { Object::new() };
                let mut removed = HashSet::new();
                for (name, value) in new {
                    match value {
                        Value::Null => removed.extend([name]),
                        value => drop(fields.insert(name, value)),
                    }
                }
                // All at once, since removing one key moves all those after it.
                if !removed.is_empty() {
                    fields.retain(|name, _| !removed.contains(name));
                }
                Some(fields.into())
            }
            (Self::Replace | Self::Merge, new) => Some(new),
        }
    }
}
