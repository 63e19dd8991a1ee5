//! Finding runs across threads, and what people have said of them.

use serde::{Deserialize, Serialize};

use super::{Run, RunStatus};
use crate::{
    base::{Owner, RunId, Timestamp},
    thread::Tally,
};

#[derive(Debug, Clone)]
pub(crate) struct RunQuery {
    pub id: Option<RunId>,
    pub status: Option<RunStatus>,
    pub agent: Option<String>,
    pub owner: Option<Owner>,
    /// The earliest time of creation.
    pub from: Option<Timestamp>,
    /// The first that is too late.
    pub until: Option<Timestamp>,
    pub has_feedback: Option<bool>,
    pub min_score: Option<Score>,
    pub max_score: Option<Score>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RunSummary {
    pub run: Run,
    pub started_at: Option<Timestamp>,
    /// Once it has ended.
    pub spent: Option<Tally>,
    pub feedback: Option<Feedback>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Feedback {
    pub score: Score,
    pub note: Option<String>,
    pub by: Owner,
    pub at: Timestamp,
}

/// In millionths, so that both databases compare it exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Score(pub i64);

impl Score {
    const PARTS: f64 = 1e6;
    const MOST: f64 = 1e9;

    pub fn new(number: f64) -> Result<Self, &'static str> {
        let is_in_range = number.abs() <= Self::MOST;
        is_in_range.then(|| Self((number * Self::PARTS).round() as i64)).ok_or("must be within a billion of 0")
    }

    pub fn number(self) -> f64 {
        self.0 as f64 / Self::PARTS
    }
}
