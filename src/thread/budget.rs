//! Caps on what an agent and its subagents may spend on one input.

use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ActionRequest, Decision, Meter, Tally, Work};
use crate::base::Object;

/// The most that an agent and all its subagents may spend on one input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Budget {
    /// Input and output tokens, cached ones included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<NonZeroU64>,
    /// Money, at the config's `prices`. A model without a price is a fault in the config, or fails the run if only the
    /// run set this cap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Positive>,
    /// Calls of a model, failed ones and summaries included. A provider's own retries count as one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_calls: Option<NonZeroU64>,
    /// Calls that reach a tool, `task` included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<NonZeroU64>,
    /// Working time. Calls side by side count once, and waiting for a person or in the queue does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<Positive>,
    /// What happens at a cap. Default: `stop`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_exceeded: Option<OnExceeded>,
}

/// What happens at a cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnExceeded {
    /// The agent fails, with a message that names the cap.
    Stop,
    /// A person is asked for more.
    Ask,
}

/// A number above zero.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline, extend("exclusiveMinimum" = 0))]
pub(crate) struct Positive(f64);

impl TryFrom<f64> for Positive {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (number > 0.0 && number.is_finite()).then_some(Self(number)).ok_or("expected a number above zero")
    }
}

/// What a budget can cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Tokens,
    Cost,
    ModelCalls,
    ToolCalls,
    Seconds,
}

impl Resource {
    pub const ALL: [Self; 5] = [Self::Tokens, Self::Cost, Self::ModelCalls, Self::ToolCalls, Self::Seconds];

    /// Its key in a [`Budget`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Tokens => "tokens",
            Self::Cost => "cost",
            Self::ModelCalls => "model_calls",
            Self::ToolCalls => "tool_calls",
            Self::Seconds => "seconds",
        }
    }

    pub fn used(self, tally: &Tally) -> f64 {
        match self {
            Self::Tokens => tally.usage.total() as f64,
            Self::Cost => tally.cost.units(),
            Self::ModelCalls => tally.model_calls as f64,
            Self::ToolCalls => tally.tool_calls as f64,
            Self::Seconds => tally.seconds(),
        }
    }

    pub fn is_spent_by(self, work: Work) -> bool {
        match self {
            Self::Tokens | Self::Cost | Self::ModelCalls => work == Work::Model,
            Self::ToolCalls => work == Work::Tool,
            Self::Seconds => true,
        }
    }

    /// How much of a cap is used, as a part of a sentence.
    pub fn standing(self, used: f64, cap: f64) -> String {
        format!("`{}` is at {} of {}", self.name(), self.written(used), self.written(cap))
    }

    /// An amount as a [`Budget`] takes it, without the noise that adding floats leaves.
    pub fn written(self, amount: f64) -> Value {
        match self {
            Self::Tokens | Self::ModelCalls | Self::ToolCalls => (amount as u64).into(),
            Self::Cost | Self::Seconds => ((amount * 1e9).round() / 1e9).into(),
        }
    }
}

impl Budget {
    /// The action that a person is asked about. Its arguments are the new caps.
    pub const ACTION: &str = "raise_budget";

    pub fn cap(&self, resource: Resource) -> Option<f64> {
        let count = |cap: NonZeroU64| cap.get() as f64;
        match resource {
            Resource::Tokens => self.tokens.map(count),
            Resource::Cost => self.cost.map(|cap| cap.0),
            Resource::ModelCalls => self.model_calls.map(count),
            Resource::ToolCalls => self.tool_calls.map(count),
            Resource::Seconds => self.seconds.map(|cap| cap.0),
        }
    }

    pub fn asks(&self) -> bool {
        self.on_exceeded == Some(OnExceeded::Ask)
    }

    /// The lower of each two caps. A run cannot turn a stop into a question, which could raise them.
    pub fn lowered(self, run: Self) -> Self {
        fn lower<T: PartialOrd>(one: Option<T>, other: Option<T>) -> Option<T> {
            one.into_iter().chain(other).reduce(|one, other| if other < one { other } else { one })
        }
        let amount = |one: Option<Positive>, other: Option<Positive>| {
            lower(one.map(|cap| cap.0), other.map(|cap| cap.0)).map(Positive)
        };
        Self {
            tokens: lower(self.tokens, run.tokens),
            cost: amount(self.cost, run.cost),
            model_calls: lower(self.model_calls, run.model_calls),
            tool_calls: lower(self.tool_calls, run.tool_calls),
            seconds: amount(self.seconds, run.seconds),
            on_exceeded: run.on_exceeded.or(self.on_exceeded).filter(|_| self.asks()),
        }
    }

    /// Refuses a run's budget that asks for more than this one, its agent's.
    pub fn admit(&self, run: &Self) -> Result<(), String> {
        for resource in Resource::ALL {
            if let Some((most, _)) = self.cap(resource).zip(run.cap(resource)).filter(|(most, asked)| asked > most) {
                return Err(format!("`budget.{}` can be at most {most}, which is the agent's own", resource.name()));
            }
        }
        match run.asks() && !self.asks() {
            true => Err("`budget.on_exceeded` cannot be `ask`, since the agent's own budget says `stop`".to_owned()),
            false => Ok(()),
        }
    }

    /// The caps in the arguments of [`Self::ACTION`].
    pub fn granted(args: &Object) -> Result<Self, String> {
        serde_path_to_error::deserialize(Value::Object(args.clone())).map_err(|fault| fault.to_string())
    }
}

/// How an agent stands against its budget since its latest input.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    /// By the agent and all below it.
    pub spent: Meter,
    /// The caps that people have granted, oldest first.
    pub(super) grants: Vec<Budget>,
    /// More was asked for, and this run is to do without.
    pub refused: bool,
}

impl Account {
    /// A budget with the caps that have been granted since.
    pub fn raised(&self, budget: Budget) -> Budget {
        self.grants.iter().fold(budget, |budget, grant| Budget {
            tokens: budget.tokens.map(|own| grant.tokens.unwrap_or(own)),
            cost: budget.cost.map(|own| grant.cost.unwrap_or(own)),
            model_calls: budget.model_calls.map(|own| grant.model_calls.unwrap_or(own)),
            tool_calls: budget.tool_calls.map(|own| grant.tool_calls.unwrap_or(own)),
            seconds: budget.seconds.map(|own| grant.seconds.unwrap_or(own)),
            on_exceeded: budget.on_exceeded,
        })
    }

    pub(super) fn settle(&mut self, request: &ActionRequest, decision: &Decision) {
        match decision {
            Decision::Approve => self.grants.extend(Budget::granted(&request.action.args)),
            Decision::Edit(action) => self.grants.extend(Budget::granted(&action.args)),
            _ => self.refused = true,
        }
    }
}
