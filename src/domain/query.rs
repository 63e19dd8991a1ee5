//! What to list, and which page of it.

use super::{ApprovalStatus, ThreadStatus};
use crate::base::{Object, Owner, ThreadId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Page {
    pub limit: usize,
    pub offset: usize,
}

impl Page {
    pub const ALL: Self = Self { limit: usize::MAX, offset: 0 };
    pub const ONE: Self = Self { limit: 1, offset: 0 };
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ThreadQuery {
    /// What the metadata must contain.
    pub metadata: Object,
    /// Part of `metadata.title`, in any case.
    pub title: Option<String>,
    pub status: Option<ThreadStatus>,
    pub ids: Option<Vec<ThreadId>>,
    pub order: ThreadOrder,
    pub ascending: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ThreadOrder {
    #[default]
    UpdatedAt,
    CreatedAt,
    StateUpdatedAt,
    Status,
    ThreadId,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ApprovalQuery {
    pub status: Option<ApprovalStatus>,
    pub thread_id: Option<ThreadId>,
    pub agent: Option<String>,
    /// The name of one of its actions.
    pub tool: Option<String>,
    pub newest_first: bool,
}

pub(crate) struct ItemQuery<'a> {
    pub owner: &'a Owner,
    /// Whole labels that the namespace starts with.
    pub prefix: &'a [String],
    /// Without one, no value has to be read to find the page.
    pub filter: Option<&'a (dyn Fn(&Object) -> bool + Sync)>,
}
