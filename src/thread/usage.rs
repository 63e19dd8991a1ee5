//! What a run spends. Each call leaves a span in the journal, and every total is a sum of spans.

use std::{collections::BTreeMap, ops::AddAssign, time::Duration};

use serde::{Deserialize, Serialize};

use super::Usage;
use crate::base::{EntryId, Epoch, Timestamp, is_default};

/// Money, in billionths of whatever unit the prices are in, so that sums are exact.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Cost(pub u64);

impl Cost {
    const PARTS: f64 = 1e9;

    pub fn of_units(units: f64) -> Self {
        Self((units * Self::PARTS).round() as u64)
    }

    pub fn units(self) -> f64 {
        self.0 as f64 / Self::PARTS
    }
}

/// The kinds of work that are measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Work {
    Model,
    /// A reply from the response cache, in place of a model call.
    CachedReply,
    Tool,
    /// A subagent's stretch of work, within its parent's `task` call.
    Subagent,
    /// A program's stretch of work, within an `eval` call or as a workflow.
    Program,
}

/// One piece of work that is over.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub kind: Work,
    /// The model as `provider:model`, the tool, the subagent, or for a program `eval` or its workflow.
    pub name: String,
    /// The subagent that did it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
    pub at: Timestamp,
    pub micros: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// `None` if it has no price.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<Cost>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

impl Span {
    pub fn end(&self) -> Timestamp {
        self.at + Duration::from_micros(self.micros)
    }
}

/// A sum of spans.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    pub model_calls: u64,
    pub cached_replies: u64,
    pub tool_calls: u64,
    pub usage: Usage,
    pub cost: Cost,
    pub micros: u64,
}

impl Tally {
    pub fn seconds(&self) -> f64 {
        Duration::from_micros(self.micros).as_secs_f64()
    }
}

impl From<&Span> for Tally {
    fn from(span: &Span) -> Self {
        Self {
            model_calls: (span.kind == Work::Model).into(),
            cached_replies: (span.kind == Work::CachedReply).into(),
            tool_calls: (span.kind == Work::Tool).into(),
            usage: span.usage,
            cost: span.cost.unwrap_or_default(),
            micros: span.micros,
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.model_calls += more.model_calls;
        self.cached_replies += more.cached_replies;
        self.tool_calls += more.tool_calls;
        self.usage += more.usage;
        self.cost.0 = self.cost.0.saturating_add(more.cost.0);
        self.micros = self.micros.saturating_add(more.micros);
    }
}

/// What one run has spent.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Bill {
    pub total: Tally,
    /// The parts of that which went to each `provider:model`. They have no time, since calls overlap.
    pub by_model: BTreeMap<String, Tally>,
}

impl Bill {
    /// The part of the total that no model has.
    pub fn rest(&self) -> Tally {
        if self.by_model.is_empty() {
            return self.total;
        }
        Tally { tool_calls: self.total.tool_calls, micros: self.total.micros, ..Tally::default() }
    }
}

/// A tally whose time is working time: calls side by side count once, and the waits between
/// attempts, for a person or for another node, do not count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Meter {
    pub tally: Tally,
    /// The latest attempt, and the stretch of it that has been counted.
    stretch: Option<(Epoch, Timestamp, Timestamp)>,
}

impl Meter {
    pub fn add(&mut self, entry: EntryId, span: &Span) {
        let counted = self.stretch.filter(|(epoch, ..)| *epoch == entry.epoch());
        let (from, until) = counted.map_or((span.at, span.at), |(_, from, until)| (from, until));
        let (earliest, latest) = (from.min(span.at), until.max(span.end()));
        let more = from.since(earliest) + latest.since(until);
        self.tally += Tally { micros: more.as_micros().try_into().unwrap_or(u64::MAX), ..span.into() };
        self.stretch = Some((entry.epoch(), earliest, latest));
    }
}

#[cfg(test)]
#[test]
fn working_time_counts_overlaps_once_and_waits_between_attempts_not_at_all() {
    let mut meter = Meter::default();
    for (epoch, at, micros) in [(1, 50, 10), (1, 0, 100), (1, 90, 30), (2, 9_000, 5)] {
        let (name, by, usage, cost, error) = Default::default();
        let span = Span { kind: Work::Tool, name, by, at: Timestamp::from_micros(at), micros, usage, cost, error };
        meter.add(Epoch(epoch).first_entry(), &span);
    }
    assert_eq!((meter.tally.micros, meter.tally.tool_calls), (125, 4));
}
