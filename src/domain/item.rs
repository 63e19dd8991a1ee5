//! The key-value store that threads share.

use serde_json::Value;

use crate::base::{Object, Owner, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ItemKey {
    pub owner: Owner,
    /// Not empty. No label is empty or has a dot or a NUL.
    pub namespace: Vec<String>,
    pub key: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Item {
    pub key: ItemKey,
    pub value: Object,
    pub revision: Revision,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// An item in a listing of files, without its value.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ItemName {
    pub key: String,
    pub revision: Revision,
    /// See [`Item::modified_at`].
    pub modified_at: Timestamp,
}

impl Item {
    /// When the file in a value was last changed: at the time that it states, or else when it was written.
    /// A value that holds no file counts as the oldest.
    pub fn modified_at(value: &Object, written_at: Timestamp) -> Timestamp {
        let holds_file = match value.get("content") {
            Some(Value::Array(lines)) => lines.iter().all(Value::is_string),
            content => content.is_some_and(Value::is_string),
        };
        let stated = value.get("modified_at").and_then(|time| time.as_str()?.parse().ok());
        if holds_file { stated.unwrap_or(written_at) } else { Timestamp::default() }
    }
}

/// Differs after every write of an item, even one that follows its deletion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Revision(pub i64);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ItemWrite {
    pub key: ItemKey,
    /// `None` deletes.
    pub value: Option<Object>,
    pub expected: Expected,
}

/// What an item must be for a write to go ahead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expected {
    Anything,
    Absent,
    At(Revision),
}
