//! How each generation of Claude is asked to think, or not to.

use serde::Serialize;

use crate::model::{
    catalog::{Family, Line},
    conversation::{Piece, Turn},
    dialect::Ask,
};

const LEAST_BUDGET: u64 = 1_024;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Thinking {
    Adaptive {
        #[serde(skip_serializing_if = "Option::is_none")]
        display: Option<&'static str>,
    },
    Enabled {
        budget_tokens: u64,
    },
    /// Sonnet 5.5 has this in place of `Disabled`.
    BetweenTools,
    Disabled,
}

/// The request's `thinking` and its `effort`.
pub(super) fn settings<'a>(ask: &Ask<'a>) -> (Option<Thinking>, Option<&'a str>) {
    let (family, effort) = (ask.facts.family, ask.options.effort.as_deref());
    // From 4.7 on there are no budgets, and thoughts come empty unless they are asked for.
    let is_newer = family.is_claude_from((4, 7));
    let needs_budget = matches!(family, Family::Claude(_, version) if version < (4, 6));
    let thinking = match (ask.options.thinking, ask.options.thinking_budget) {
        (None, None) => None,
        (Some(false), _) if family == Family::Claude(Line::Sonnet, (5, 5)) => Some(Thinking::BetweenTools),
        (Some(false), _) if ask.facts.always_thinks() => return (None, effort.or(Some("low"))),
        (Some(false), _) => Some(Thinking::Disabled),
        _ if is_newer || ask.facts.always_thinks() => Some(Thinking::Adaptive { display: Some("summarized") }),
        (_, None) if !needs_budget => Some(Thinking::Adaptive { display: None }),
        (_, budget) => within_budget(budget.map(u64::from), ask),
    };
    (thinking, effort)
}

fn within_budget(wanted: Option<u64>, ask: &Ask) -> Option<Thinking> {
    let limit = ask.info.max_output_tokens;
    let fits = |budget: &u64| limit.is_none_or(|limit| *budget < limit);
    let budget_tokens = wanted.filter(fits).or(limit.map(|limit| limit / 2)).unwrap_or(0).max(LEAST_BUDGET);
    // With a budget, a turn that is under way must have begun with thinking.
    let since_user = ask.conversation.turns.rsplit(|turn| matches!(turn, Turn::User(_))).next().unwrap_or_default();
    let began_without = match since_user.first() {
        Some(Turn::Reply(reply)) => !matches!(reply.pieces().first(), Some(Piece::Own(block)) if is_thought(block)),
        _ => false,
    };
    (fits(&budget_tokens) && !began_without).then_some(Thinking::Enabled { budget_tokens })
}

fn is_thought(block: &serde_json::Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}
