//! What to list, and which page of it.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ThreadStatus, WaitStatus};
use crate::{
    base::{Object, Owner, ThreadId, Timestamp},
    thread::{Party, WaitKind},
};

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
    /// Part of that, or of the start of the first message.
    pub text: Option<String>,
    pub status: Option<ThreadStatus>,
    pub ids: Option<Vec<ThreadId>>,
    pub order: ThreadSort,
    pub ascending: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct WaitQuery {
    pub kind: Option<WaitKind>,
    pub status: Option<WaitStatus>,
    pub thread_id: Option<ThreadId>,
    pub agent: Option<String>,
    /// The name of one of its actions.
    pub tool: Option<String>,
    /// Only those that are no longer pending.
    pub has_ended: bool,
    pub expires_before: Option<Timestamp>,
    /// Only those that are addressed to one of these, if there are any.
    pub addressees: Vec<Party>,
    pub order: WaitSort,
    pub descending: bool,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub(crate) enum WaitSort {
    /// When it was asked.
    #[default]
    #[serde(rename = "created_at")]
    Creation,
    /// When it was decided, expired or was abandoned, or else when it was asked.
    #[serde(rename = "changed_at")]
    Change,
    /// Those without a deadline come last.
    #[serde(rename = "expires_at")]
    Deadline,
}

pub(crate) struct ItemQuery<'a> {
    pub owner: &'a Owner,
    /// Whole labels that the namespace starts with.
    pub prefix: &'a [String],
    /// Without one, no value has to be read to find the page.
    pub filter: Option<&'a (dyn Fn(&Object) -> bool + Sync)>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ThreadSort {
    #[default]
    UpdatedAt,
    CreatedAt,
    StateUpdatedAt,
    Status,
    ThreadId,
}

pub(crate) struct AssistantQuery {
    pub agent: Option<String>,
    /// Part of the name, in any case.
    pub name: String,
    /// What the metadata must contain.
    pub metadata: Object,
    pub sort_by: AssistantSort,
    pub order: SortOrder,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AssistantSort {
    #[default]
    CreatedAt,
    UpdatedAt,
    Name,
    GraphId,
    AssistantId,
}

pub(crate) struct CronQuery {
    /// An assistant's id, or an agent's name.
    pub assistant: Option<String>,
    pub thread: Option<ThreadId>,
    pub enabled: Option<bool>,
    /// What the metadata must contain.
    pub metadata: Object,
    pub sort_by: CronSort,
    pub order: SortOrder,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CronSort {
    #[default]
    CreatedAt,
    UpdatedAt,
    NextRunDate,
    EndTime,
    CronId,
    AssistantId,
    ThreadId,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SortOrder {
    Asc,
    #[default]
    Desc,
}

impl SortOrder {
    pub fn apply(self, ascending: Ordering) -> Ordering {
        if self == Self::Asc { ascending } else { ascending.reverse() }
    }
}
