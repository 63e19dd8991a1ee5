//! What owners have spent, by day.

use crate::{
    base::{Owner, Timestamp},
    thread::Tally,
};

/// What one owner's runs of one agent spent, of those that ended on one day.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct DailyUsage {
    /// The day's start, in UTC.
    pub day: Timestamp,
    pub owner: Owner,
    pub agent: String,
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
}
