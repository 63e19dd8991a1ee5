//! The key-value store that threads share.

use super::{Object, Owner, Timestamp};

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
