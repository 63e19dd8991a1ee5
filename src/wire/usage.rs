//! What runs have spent.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::TimelineItem;
use crate::{
    base::{Identity, Owner, RunId, Tenant, Timestamp},
    domain::{self, RunSpending, RunStatus},
    thread::{self, Meter, Tally, Usage, Work},
};

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Tokens {
    /// Cached ones included.
    pub input_tokens: u64,
    /// Reasoning included.
    pub output_tokens: u64,
    pub total_tokens: u64,
    /// Hits in the provider's prompt cache.
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input,
            output_tokens: usage.output,
            total_tokens: usage.total(),
            cache_read_tokens: usage.cache_read,
            cache_write_tokens: usage.cache_write,
            reasoning_tokens: usage.reasoning,
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Totals {
    pub model_calls: u64,
    /// Hits in the response cache, which are not model calls.
    pub cached_replies: u64,
    pub tool_calls: u64,
    #[serde(flatten)]
    pub tokens: Tokens,
    /// At the config's `prices`. A model without a price adds nothing.
    pub cost: f64,
    /// False if a model has no price, or a call may have used more tokens than were reported.
    pub cost_is_whole: bool,
    /// The model calls that add nothing to the cost, because their model has no price.
    pub unpriced_calls: u64,
    /// For a model or a tool, the sum of its calls' times. Otherwise working time.
    pub seconds: f64,
}

impl From<Tally> for Totals {
    fn from(tally: Tally) -> Self {
        let Tally { model_calls, cached_replies, tool_calls, usage, cost, unpriced_calls, unmeasured_calls, .. } =
            tally;
        let (tokens, cost, seconds) = (usage.into(), cost.units(), tally.seconds());
        let cost_is_whole = unpriced_calls == 0 && unmeasured_calls == 0;
        Self { model_calls, cached_replies, tool_calls, tokens, cost, cost_is_whole, unpriced_calls, seconds }
    }
}

/// What a run has spent so far.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct RunUsage {
    run_id: RunId,
    status: RunStatus,
    total: Totals,
    /// The main agent's own calls, under its name.
    agents: BTreeMap<String, Totals>,
    /// Each subagent's own calls.
    subagents: BTreeMap<String, Totals>,
    models: BTreeMap<String, Totals>,
    tools: BTreeMap<String, Totals>,
    /// The calls, subagents and programs, in the order that they began.
    timeline: Vec<TimelineItem>,
    /// Whether pruning has dropped some of its calls. Then only `total` still counts them.
    pruned: bool,
}

impl From<&RunSpending> for RunUsage {
    fn from(RunSpending { run, timeline, total, is_pruned }: &RunSpending) -> Self {
        let mut own = BTreeMap::<_, Meter>::new();
        let [mut agents, mut subagents, mut models, mut tools] = <[BTreeMap<&str, Tally>; 4]>::default();
        let programs = timeline.0.iter().filter(|item| item.span.kind == Work::Program);
        let programs: HashSet<_> = programs.map(|item| &item.namespace).collect();
        for item @ thread::TimelineItem { namespace, span, .. } in timeline.ended() {
            // A program's time is within its agent's, and must not count twice.
            let agent = namespace.parent().filter(|_| programs.contains(namespace)).unwrap_or(namespace.clone());
            own.entry((agent, span.by.as_deref())).or_default().add(item.id, &item.own_span());
            match span.kind {
                Work::Model | Work::CachedReply => *models.entry(&span.name).or_default() += span.into(),
                Work::Tool => *tools.entry(&span.name).or_default() += span.into(),
                Work::Subagent | Work::Program => {}
            }
        }
        for ((_, subagent), meter) in own {
            let group = if subagent.is_some() { &mut subagents } else { &mut agents };
            *group.entry(subagent.unwrap_or(&run.spec.agent)).or_default() += meter.tally;
        }
        let [agents, subagents, models, tools] = [agents, subagents, models, tools]
            .map(|group| group.into_iter().map(|(name, tally)| (name.to_owned(), tally.into())).collect());
        let timeline = timeline.0.iter().map(|item| TimelineItem::new(&run.spec.agent, item)).collect();
        let (total, pruned) = (Totals::from(*total), *is_pruned);
        Self { run_id: run.id, status: run.status, total, agents, subagents, models, tools, timeline, pruned }
    }
}

/// A row of `GET /usage`.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum UsageSum {
    Daily(DailyUsage),
    Grouped(GroupedUsage),
}

/// What one owner's runs of one agent spent, of those that ended on one day.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct DailyUsage {
    day: Day,
    owner: Identity,
    /// That person's tenant, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<Tenant>,
    agent: String,
    runs: u64,
    #[serde(flatten)]
    spent: Totals,
}

/// What a group of runs spent. It has the fields that `group_by` names, and with `owner` their `tenant`.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct GroupedUsage {
    #[serde(skip_serializing_if = "Option::is_none")]
    day: Option<Day>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<Option<Tenant>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<Identity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    /// The row where it is null has the runs, their tool calls and their time.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<Option<String>>,
    runs: u64,
    #[serde(flatten)]
    spent: Totals,
}

impl From<domain::UsageSum> for UsageSum {
    fn from(sum: domain::UsageSum) -> Self {
        let (runs, spent) = (sum.runs, sum.spent.into());
        match sum {
            domain::UsageSum {
                day: Some(day),
                owner: Some(owner),
                agent: Some(agent),
                tenant: None,
                model: None,
                ..
            } => {
                let (owner, tenant) = (owner.identity(), owner.tenant());
                Self::Daily(DailyUsage { day: Day(day), owner, tenant, agent, runs, spent })
            }
            domain::UsageSum { day, tenant, owner, agent, model, .. } => {
                let tenant = tenant.or(owner.as_ref().map(Owner::tenant));
                let (day, owner) = (day.map(Day), owner.as_ref().map(Owner::identity));
                Self::Grouped(GroupedUsage { day, tenant, owner, agent, model, runs, spent })
            }
        }
    }
}

/// A day in UTC, such as 2026-01-31.
#[derive(Debug, Clone, Copy, JsonSchema)]
#[schemars(inline, extend("format" = "date"))]
pub(crate) struct Day(#[schemars(with = "String")] Timestamp);

impl Day {
    pub fn start(self) -> Timestamp {
        self.0
    }

    pub fn end(self) -> Timestamp {
        self.0 + Duration::from_hours(24)
    }
}

impl Serialize for Day {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.0.to_string().split('T').next().unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for Day {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let start = format!("{}T00:00:00Z", String::deserialize(input)?).parse();
        start.map(Self).map_err(|_| D::Error::custom("expected a day such as 2026-01-31"))
    }
}
