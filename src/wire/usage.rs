//! What runs have spent.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{Text, Time};
use crate::{
    base::{EntryId, Identity, Namespace, Owner, RunId, Tenant, Timestamp},
    domain::{self, RunStatus},
    thread::{self, Meter, Span, Tally, Usage, Work},
};

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub(crate) struct Tokens {
    /// Cached ones included.
    input_tokens: u64,
    /// Reasoning included.
    output_tokens: u64,
    total_tokens: u64,
    /// Hits in the provider's prompt cache.
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    reasoning_tokens: u64,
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

#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
pub(crate) struct Totals {
    model_calls: u64,
    /// Hits in the response cache, which are not model calls.
    cached_replies: u64,
    tool_calls: u64,
    #[serde(flatten)]
    tokens: Tokens,
    /// At the config's `prices`. A model without a price adds nothing.
    cost: f64,
    /// For a model or a tool, the sum of its calls' times. Otherwise working time.
    seconds: f64,
}

impl From<Tally> for Totals {
    fn from(tally: Tally) -> Self {
        let Tally { model_calls, cached_replies, tool_calls, usage, cost, .. } = tally;
        let (tokens, cost, seconds) = (usage.into(), cost.units(), tally.seconds());
        Self { model_calls, cached_replies, tool_calls, tokens, cost, seconds }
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
    /// The calls that have ended, and the subagents, in the order that they began.
    timeline: Vec<TimelineItem>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct TimelineItem {
    kind: Work,
    /// The model, the tool or the subagent.
    name: String,
    /// The agent or subagent that did the work.
    agent: String,
    /// Empty for the main agent. A subagent's or program's item has the namespace of its own calls.
    namespace: Text<Namespace>,
    started_at: Time,
    /// Null for a subagent whose end is not recorded yet.
    seconds: Option<f64>,
    /// For a subagent or a program, these and the cost are of all the calls within it.
    #[serde(flatten)]
    tokens: Tokens,
    /// Null if it has no price.
    cost: Option<f64>,
    /// The start of what went wrong.
    error: Option<String>,
}

impl RunUsage {
    /// `total` is what the run's row says, once it has ended.
    pub fn new(run: &domain::Run, spans: &[(EntryId, Namespace, Span)], total: Option<Tally>) -> Self {
        let (mut all, mut own) = (Meter::default(), BTreeMap::<_, Meter>::new());
        let [mut agents, mut subagents, mut models, mut tools] = <[BTreeMap<&str, Tally>; 4]>::default();
        let programs: HashSet<_> =
            spans.iter().filter(|(.., span)| span.kind == Work::Program).map(|(_, namespace, _)| namespace).collect();
        for (entry, namespace, span) in spans {
            all.add(*entry, span);
            // A program's time is within its agent's, and must not count twice.
            let agent = namespace.parent().filter(|_| programs.contains(namespace)).unwrap_or(namespace.clone());
            own.entry((agent, span.by.as_deref())).or_default().add(*entry, span);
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
        let (total, timeline) = (total.unwrap_or(all.tally).into(), timeline(&run.spec.agent, spans));
        Self { run_id: run.id, status: run.status, total, agents, subagents, models, tools, timeline }
    }
}

fn timeline(main: &str, spans: &[(EntryId, Namespace, Span)]) -> Vec<TimelineItem> {
    let item = |namespace: &Namespace, span: &Span, seconds| TimelineItem {
        kind: span.kind,
        name: span.name.clone(),
        agent: span.by.as_deref().unwrap_or(main).to_owned(),
        namespace: Text(namespace.clone()),
        started_at: Time(span.at),
        seconds,
        tokens: span.usage.into(),
        cost: span.cost.map(thread::Cost::units),
        error: span.error.clone(),
    };
    // What has been done within each subagent since its latest span, which comes after its calls'.
    let (mut items, mut within) = (Vec::new(), BTreeMap::<Namespace, Span>::new());
    for (_, namespace, span) in spans {
        let seconds = Some(Tally::from(span).seconds());
        if matches!(span.kind, Work::Subagent | Work::Program) {
            let (usage, cost) = within.remove(namespace).map(|sum| (sum.usage, sum.cost)).unwrap_or_default();
            items.push(item(namespace, &Span { usage, cost, ..span.clone() }, seconds));
            continue;
        }
        items.push(item(namespace, span, seconds));
        let mut subagent = Some(namespace.clone());
        while let Some(at) = subagent.filter(|at| !at.is_root()) {
            subagent = at.parent();
            let sum = within.entry(at).or_insert_with(|| {
                let (name, (usage, cost, error)) = (span.by.clone().unwrap_or_default(), Default::default());
                Span { kind: Work::Subagent, name, usage, cost, error, ..span.clone() }
            });
            sum.usage += span.usage;
            sum.cost = sum.cost.into_iter().chain(span.cost).reduce(|a, b| thread::Cost(a.0.saturating_add(b.0)));
        }
    }
    // Kept calls have a namespace too, but no subagent does work of its own in it.
    let subagents: HashSet<_> =
        spans.iter().filter(|(.., span)| span.by.is_some()).map(|(_, namespace, _)| namespace).collect();
    within.retain(|namespace, _| subagents.contains(namespace));
    items.extend(within.iter().map(|(namespace, sum)| item(namespace, sum, None)));
    items.sort_by_key(|item| (item.started_at.0, !matches!(item.kind, Work::Subagent | Work::Program)));
    items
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
