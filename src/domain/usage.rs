//! Sums of what runs have spent.

use crate::{
    base::{Owner, Tenant, Timestamp},
    thread::Tally,
};

/// What sums can be told apart by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UsageField {
    /// The UTC day on which a run ended.
    Day,
    Tenant,
    Owner,
    Agent,
    Model,
}

/// What one group of runs spent. A field that they were not grouped by is `None`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct UsageSum {
    /// The day's start.
    pub day: Option<Timestamp>,
    pub tenant: Option<Option<Tenant>>,
    pub owner: Option<Owner>,
    pub agent: Option<String>,
    /// The group without a model has the runs, their tool calls and their time.
    pub model: Option<Option<String>>,
    pub runs: u64,
    pub spent: Tally,
}

#[derive(Debug, Clone)]
pub(crate) struct UsageQuery {
    /// The start of the first day.
    pub from: Timestamp,
    /// The end of the last.
    pub until: Option<Timestamp>,
    pub owner: Option<Owner>,
    pub agent: Option<String>,
    /// Also the order of the sums. It is not empty.
    pub group_by: Vec<UsageField>,
}
