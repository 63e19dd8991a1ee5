//! What a run spends. Each call leaves a span in the journal, and every total is a sum of spans.

use std::{collections::BTreeMap, ops::AddAssign, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Message, RequestRecord, Usage};
use crate::base::{EntryId, Epoch, Object, Timestamp, is_default};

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

impl Work {
    /// Whether other calls are made within it.
    pub fn holds_calls(self) -> bool {
        matches!(self, Self::Subagent | Self::Program)
    }
}

/// Why a middleware has called a model for itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Summary,
    /// To grade an answer by a rubric.
    Grade,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SpanEnd {
    /// With a result or an error.
    #[default]
    Settled,
    /// A subagent or a program has paused.
    Waiting,
    /// A tool call may or may not have had its effect.
    InDoubt,
}

/// A request that failed, and that its model call sent again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retry {
    pub at: Timestamp,
    pub error: String,
}

/// The arguments that a tool got, in place of those that its call was made with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ChangedArgs {
    ByPerson(Arc<Object>),
    /// They may hold a credential, which no model or client has seen.
    ByMiddleware(Arc<Object>),
    /// A middleware changed them, and the config turns records off.
    Unrecorded,
}

impl ChangedArgs {
    pub fn recorded(&self) -> Option<&Object> {
        match self {
            Self::ByPerson(args) | Self::ByMiddleware(args) => Some(args),
            Self::Unrecorded => None,
        }
    }

    pub fn are_for_admins(&self) -> bool {
        matches!(self, Self::ByMiddleware(_))
    }
}

/// One piece of work.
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub end: SpanEnd,
    /// A tool call's place among the open calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub call: Option<usize>,
    /// What the tool got, if that is not what the open call has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Option<ChangedArgs>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Option<Purpose>,
    /// The provider may have billed more than it reported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmeasured: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: Vec<Retry>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Option<Arc<RequestRecord>>,
    /// Only of a call that has a purpose, since any other's joins the conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reply: Option<Arc<Message>>,
}

impl Span {
    /// The error of work that was dropped halfway. Journals have it, so it does not change.
    pub const STOPPED: &str = "it was stopped";

    pub fn new(kind: Work, name: String, at: Timestamp) -> Self {
        Self {
            kind,
            name,
            by: None,
            at,
            micros: 0,
            usage: Usage::default(),
            cost: None,
            error: None,
            end: SpanEnd::Settled,
            call: None,
            args: None,
            purpose: None,
            unmeasured: false,
            retries: Vec::new(),
            request: None,
            reply: None,
        }
    }

    /// As much of an error as a span keeps. The whole text is in the result or the run's failure.
    pub fn start_of_error(text: &str) -> String {
        const ERROR_BYTES: usize = 160;
        text[..text.floor_char_boundary(ERROR_BYTES)].to_owned()
    }

    pub fn was_stopped(&self) -> bool {
        self.error.as_deref() == Some(Self::STOPPED)
    }

    /// Without what was sent and given, which may be large.
    pub fn without_record(&self) -> Self {
        Self { args: None, request: None, reply: None, ..self.clone() }
    }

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
    /// The model calls that are missing from the cost, because their model has no price.
    #[serde(skip_serializing_if = "is_default")]
    pub unpriced_calls: u64,
    /// Those that may have used more tokens than are counted.
    #[serde(skip_serializing_if = "is_default")]
    pub unmeasured_calls: u64,
}

impl Tally {
    pub fn calls(&self) -> u64 {
        self.model_calls + self.cached_replies + self.tool_calls
    }

    pub fn seconds(&self) -> f64 {
        Duration::from_micros(self.micros).as_secs_f64()
    }
}

impl From<&Span> for Tally {
    fn from(span: &Span) -> Self {
        let is_model_call = span.kind == Work::Model;
        let was_turned_away = span.error.is_some() && span.usage.total() == 0;
        Self {
            model_calls: is_model_call.into(),
            cached_replies: (span.kind == Work::CachedReply).into(),
            tool_calls: (span.kind == Work::Tool).into(),
            usage: span.usage,
            cost: span.cost.unwrap_or_default(),
            micros: span.micros,
            unpriced_calls: (is_model_call && span.cost.is_none() && !was_turned_away).into(),
            unmeasured_calls: (is_model_call && (span.unmeasured || span.was_stopped())).into(),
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
        self.unpriced_calls += more.unpriced_calls;
        self.unmeasured_calls += more.unmeasured_calls;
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
        let of_models: u64 = self.by_model.values().map(|tally| tally.unmeasured_calls).sum();
        let unmeasured_calls = self.total.unmeasured_calls.saturating_sub(of_models);
        Tally { tool_calls: self.total.tool_calls, micros: self.total.micros, unmeasured_calls, ..Tally::default() }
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
        let span = Span { micros, ..Span::new(Work::Tool, String::new(), Timestamp::from_micros(at)) };
        meter.add(Epoch(epoch).first_entry(), &span);
    }
    assert_eq!((meter.tally.micros, meter.tally.tool_calls), (125, 4));
}
