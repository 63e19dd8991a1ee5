//! Runs across threads, and what people have said of them.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use super::{Day, Run, Time, Totals};
use crate::{
    base::{Identity, Tenant, Timestamp},
    domain::{self, Score},
    thread::Ending,
};

/// A run, with how long it took and what it spent.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RunSummary {
    #[serde(flatten)]
    pub run: Run,
    pub agent: String,
    pub owner: Identity,
    /// That person's tenant, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    /// Null while it is queued.
    pub started_at: Option<Time>,
    /// Seconds from its start to its end. Null until it has both.
    pub duration: Option<f64>,
    /// Whether it ended to wait, as for an approval.
    pub paused: bool,
    /// Null until it has ended.
    pub usage: Option<Totals>,
    pub feedback: Option<Feedback>,
}

impl From<&domain::RunSummary> for RunSummary {
    fn from(domain::RunSummary { run, started_at, spent, feedback }: &domain::RunSummary) -> Self {
        Self {
            run: run.into(),
            agent: run.spec.agent.clone(),
            owner: run.owner.identity(),
            tenant: run.owner.tenant(),
            started_at: started_at.map(Time),
            duration: started_at.filter(|_| run.ending.is_some()).map(|at| run.updated_at.since(at).as_secs_f64()),
            paused: run.ending == Some(Ending::Paused),
            usage: spent.map(Totals::from),
            feedback: feedback.clone().map(Feedback::from),
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct FeedbackCreate {
    /// On a scale of your own, such as 0 to 1. It is kept to six decimal places.
    #[schemars(range(min = -1e9, max = 1e9))]
    pub score: f64,
    /// Up to 16 KiB.
    pub note: Option<String>,
}

/// What someone has said of a run.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Feedback {
    pub score: f64,
    pub note: Option<String>,
    pub by: Identity,
    pub created_at: Time,
}

impl From<domain::Feedback> for Feedback {
    fn from(domain::Feedback { score, note, by, at }: domain::Feedback) -> Self {
        Self { score: score.number(), note, by: by.identity(), created_at: Time(at) }
    }
}

/// A score in a query.
#[derive(Debug, Clone, Copy, JsonSchema)]
#[schemars(inline)]
pub(crate) struct ScoreBound(#[schemars(with = "f64", range(min = -1e9, max = 1e9))] pub Score);

impl<'de> Deserialize<'de> for ScoreBound {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let number = String::deserialize(input)?.parse().map_err(|_| D::Error::custom("expected a number"))?;
        Score::new(number).map(Self).map_err(D::Error::custom)
    }
}

/// A whole day in UTC, or a moment.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a day such as 2026-01-31, or a time such as 2026-01-31T09:30:00Z")]
#[schemars(inline)]
pub(crate) enum DayOrTime {
    Day(Day),
    Time(Time),
}

impl DayOrTime {
    pub fn start(self) -> Timestamp {
        match self {
            Self::Day(day) => day.start(),
            Self::Time(Time(at)) => at,
        }
    }

    pub fn end(self) -> Timestamp {
        match self {
            Self::Day(day) => day.end(),
            Self::Time(Time(at)) => at,
        }
    }
}
