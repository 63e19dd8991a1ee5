//! Settings that load, and that will disappoint.

use jiff::{ToSpan, civil::Date};

use super::{Facts, Trait};
use crate::model::{ModelOptions, ModelSpec};

/// A retirement is worth a warning this long ahead.
const NOTICE_DAYS: i32 = 90;

pub(crate) fn warnings(spec: &ModelSpec, options: &ModelOptions, today: Date) -> Vec<String> {
    let facts = Facts::of(spec);
    let limit = options.max_tokens.map(|tokens| u64::from(tokens.get()));
    let (budget, most_output) = (options.thinking_budget, facts.listed.and_then(|listed| listed.max_output_tokens));
    let mut warnings = Vec::from_iter(retirement(&facts, today));
    let mut warn_if = |applies: bool, warning: &str| warnings.extend(applies.then(|| warning.to_owned()));
    warn_if(
        options.extra_body.contains_key("tools"),
        "`extra_body.tools` replaces the agent's own tools; put the provider's tools in `server_tools`",
    );
    warn_if(
        facts.has(Trait::NoSampling) && (options.temperature.is_some() || options.top_p.is_some()),
        "it does not take `temperature` or `top_p`; remove them",
    );
    warn_if(
        limit.zip(most_output).is_some_and(|(limit, most)| limit > most),
        &format!("`max_tokens` is above its limit of {}", most_output.unwrap_or_default()),
    );
    warn_if(
        options.thinking == Some(false) && facts.always_thinks(),
        "it cannot stop thinking, so `thinking: false` asks for its lowest setting",
    );
    warn_if(
        budget.is_some() && facts.family.is_claude_from((4, 7)),
        "it takes no `thinking_budget`, so it chooses how long to think; use `effort`",
    );
    warn_if(
        facts.is_claude && budget.zip(limit).is_some_and(|(budget, limit)| u64::from(budget) >= limit),
        "`thinking_budget` must be below `max_tokens`, so a smaller one is sent",
    );
    warnings
}

fn retirement(facts: &Facts, today: Date) -> Option<String> {
    let listed = facts.listed?;
    let date = listed.retires.filter(|date| *date <= today.saturating_add(NOTICE_DAYS.days()))?;
    let verb = if date <= today { "was retired" } else { "will be retired" };
    let successor = listed.successor.map(|name| format!("; its successor is `{name}`"));
    Some(format!("it {verb} on {date}{}", successor.unwrap_or_default()))
}
