//! How a case's run differs from the thread that the case was made from.

use serde_json::json;

use super::{
    case::{Recorded, RecordedCall},
    patterns::start_of,
};
use crate::wire::{Turn, TurnCall};

/// How much of what two texts share is shown before the place where they part.
const LEAD_CHARS: usize = 60;

const UNKNOWN_OUTCOME: &str = "This call was sent, and its outcome is unknown.";

/// Whether a call has left the server, and neither has a result nor waits for a callback.
pub(super) fn was_cut_off(call: &TurnCall, turn: &Turn) -> bool {
    call.sent && call.result.is_none() && turn.answers.iter().all(|answer| answer.tool != call.name)
}

impl From<&Turn> for Recorded {
    fn from(turn: &Turn) -> Self {
        let calls = turn.calls.iter().map(|call| {
            let (result, error) = match &call.result {
                _ if !call.sent => (None, None),
                Some(result) if call.failed => (None, Some(result.text().into_owned())),
                Some(result) => (Some(result.clone()), None),
                None => (None, was_cut_off(call, turn).then(|| UNKNOWN_OUTCOME.to_owned())),
            };
            let (name, args, by, files) = (call.name.clone(), call.args.clone(), call.by.clone(), call.files.clone());
            RecordedCall { name, args, by, result, error, files }
        });
        Self {
            calls: calls.collect(),
            reply: turn.reply.clone().filter(|_| turn.finished),
            model_calls: turn.usage.model_calls,
            input_tokens: turn.usage.tokens.input_tokens,
            output_tokens: turn.usage.tokens.output_tokens,
            cost: turn.usage.cost_is_whole.then_some(turn.usage.cost),
        }
    }
}

/// Lines for the case's report.
pub(super) fn compare(recorded: &[&Recorded], turns: &[Turn]) -> Vec<String> {
    let (now, not_begun): (Vec<_>, _) = (turns.iter().map(Recorded::from).collect(), Recorded::default());
    let pairs = (1..).zip(recorded).map(|(number, then)| (number, *then, now.get(number - 1).unwrap_or(&not_begun)));
    // Going on where the thread was cut short is news only if nothing else is.
    let (continued, others): (Vec<_>, Vec<_>) = pairs.partition(|(_, then, now)| goes_on_from(then, now));
    let difference =
        others.into_iter().chain(continued).find_map(|(turn, then, now)| first_difference(turn, then, now));
    let mut lines = difference.unwrap_or_else(|| vec!["its calls and replies are the recorded ones".to_owned()]);
    lines.push(format!("recorded: {}", spent(recorded)));
    lines.push(format!("now:      {}", spent(&Vec::from_iter(&now))));
    lines
}

fn goes_on_from(then: &Recorded, now: &Recorded) -> bool {
    let has_its_calls = then.calls.iter().zip(&now.calls).filter(|(then, now)| is_same(then, now)).count();
    then.reply.is_none() && has_its_calls == then.calls.len()
}

fn first_difference(turn: usize, then: &Recorded, now: &Recorded) -> Option<Vec<String>> {
    let same_calls = then.calls.iter().zip(&now.calls).take_while(|(then, now)| is_same(then, now)).count();
    let [then, now] = [then, now].map(|side| match (side.calls.get(same_calls), &side.reply) {
        (Some(call), _) => described(call),
        (None, Some(reply)) => format!("the reply {reply:?}"),
        (None, None) => "nothing more, since the turn was cut short".to_owned(),
    });
    if then == now {
        return None;
    }
    let shared = then.chars().zip(now.chars()).take_while(|(then, now)| then == now).count();
    let skipped = if shared > 2 * LEAD_CHARS { shared - LEAD_CHARS } else { 0 };
    let excerpt = |text: &str| start_of(&String::from_iter(text.chars().skip(skipped)));
    let dots = if skipped > 0 { "…" } else { "" };
    Some(vec![
        format!("it first differs in turn {turn}, after {same_calls} of its calls:"),
        format!("  recorded: {dots}{}", excerpt(&then)),
        format!("  now:      {dots}{}", excerpt(&now)),
    ])
}

/// The recorded call may lack its arguments.
fn is_same(then: &RecordedCall, now: &RecordedCall) -> bool {
    (&then.name, &then.by) == (&now.name, &now.by) && (then.args.is_none() || then.args == now.args)
}

fn described(RecordedCall { name, args, by, .. }: &RecordedCall) -> String {
    let by = by.as_ref().map(|subagent| format!(" by {subagent}")).unwrap_or_default();
    format!("{name}{by} {}", json!(args))
}

fn spent(turns: &[&Recorded]) -> String {
    let sum = |amount: fn(&Recorded) -> u64| turns.iter().fold(0_u64, |sum, turn| sum.saturating_add(amount(turn)));
    let cost = match turns.iter().map(|turn| turn.cost).sum::<Option<f64>>() {
        Some(cost) => format!("cost {:.6}", cost.abs()),
        None => "cost unknown".to_owned(),
    };
    let (calls, input, output) = (sum(|it| it.model_calls), sum(|it| it.input_tokens), sum(|it| it.output_tokens));
    let noun = if calls == 1 { "model call" } else { "model calls" };
    format!("{calls} {noun}, {input} tokens in, {output} out, {cost}")
}
