//! What a case expects, and how a run falls short of it.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::{
    mocks::Call,
    patterns::{CallPattern, CallPatterns, Extra, TextPattern, ValuePattern, fits, start_of},
};
use crate::thread::{Ending, View};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expectations {
    /// All the calls, in any order.
    calls: Option<CallPatterns>,
    /// Some of them.
    includes: CallPatterns,
    /// Some of them, in the order that they began.
    order: CallPatterns,
    pub never: CallPatterns,
    /// `None` if there must be no such file.
    pub files: IndexMap<String, Option<TextPattern>>,
    /// Of the last reply.
    pub text: Option<TextPattern>,
    structured_response: Option<ValuePattern>,
    /// Null if a key must have no value.
    pub state: IndexMap<String, ValuePattern>,
    /// What a model is to find true of the conversation.
    pub rubric: Option<String>,
    /// Of the message with which the run fails. Without it, the run must not fail.
    pub error: Option<TextPattern>,
}

/// What came of one turn, or of all.
pub(super) struct Observed<'a> {
    pub calls: &'a [Call],
    pub reply: Option<&'a str>,
    pub view: &'a View,
}

impl Expectations {
    /// All but those about files, the rubric and the run's failure.
    pub fn misses(&self, &Observed { calls, reply, view }: &Observed<'_>) -> Vec<String> {
        let mut misses = self.missed_calls(calls);
        misses.extend(self.missed_order(calls));
        if let Some(pattern) = &self.text {
            misses.extend(differs("the last reply", Some(pattern), reply));
        }
        let structured = self.structured_response.iter().map(|pattern| ("structured_response", pattern));
        for (key, ValuePattern(pattern)) in structured.chain(self.state.iter().map(|(key, it)| (key.as_str(), it))) {
            let value = view.key(key).unwrap_or(&Value::Null);
            if !fits(pattern, value, Extra::Fields) {
                let [pattern, value] = [pattern, value].map(|json| start_of(&json.to_string()));
                misses.push(format!("`{key}` should fit {pattern}, but is {value}"));
            }
        }
        misses
    }

    fn missed_calls(&self, calls: &[Call]) -> Vec<String> {
        let mut misses = Vec::new();
        for (patterns, is_whole) in [(self.calls.as_ref(), true), (Some(&self.includes), false)] {
            let Some(CallPatterns(patterns)) = patterns else { continue };
            let mut taken = vec![None; calls.len()];
            for (index, pattern) in patterns.iter().enumerate() {
                if !assign(index, patterns, calls, &mut taken, &mut vec![false; calls.len()]) {
                    misses.push(format!("missing call: {pattern}"));
                }
            }
            let extra = calls.iter().zip(taken).filter(|(_, taker)| is_whole && taker.is_none());
            misses.extend(extra.map(|(call, _)| format!("unexpected call: {call}")));
        }
        let forbidden = calls.iter().filter(|call| self.never.0.iter().any(|pattern| pattern.forbids(call)));
        misses.extend(forbidden.map(|call| format!("forbidden call: {call}")));
        misses
    }

    fn missed_order(&self, calls: &[Call]) -> Option<String> {
        let (patterns, mut later) = (&self.order.0, calls.iter());
        let missing = patterns.iter().position(|pattern| !later.any(|call| pattern.matches(call)))?;
        let after = missing.checked_sub(1).map(|before| format!(" after {}", patterns[before]));
        Some(format!("missing call{}: {}", after.unwrap_or_default(), patterns[missing]))
    }
}

pub(super) fn missed_ending(expected_error: Option<&TextPattern>, ending: &Ending) -> Option<String> {
    let error = if let Ending::Failed(failure) = ending { Some(failure.message.as_str()) } else { None };
    match (expected_error, error) {
        (None, Some(error)) => Some(format!("the run failed: {}", start_of(error))),
        _ => differs("the run's error", expected_error, error),
    }
}

/// Finds a pattern a call of its own, moving earlier patterns to other calls if that makes room.
fn assign(
    pattern: usize,
    patterns: &[CallPattern],
    calls: &[Call],
    taken: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    for (index, call) in calls.iter().enumerate() {
        if patterns[pattern].matches(call)
            && !std::mem::replace(&mut tried[index], true)
            && taken[index].is_none_or(|taker| assign(taker, patterns, calls, taken, tried))
        {
            taken[index] = Some(pattern);
            return true;
        }
    }
    false
}

pub(super) fn differs(what: &str, pattern: Option<&TextPattern>, text: Option<&str>) -> Option<String> {
    match (pattern, text) {
        (Some(pattern), Some(text)) if !pattern.matches(text) => {
            Some(format!("{what} should {}, but is {:?}", pattern.wish(), start_of(text)))
        }
        (Some(pattern), None) => Some(format!("{what} should {}, but there is none", pattern.wish())),
        (None, Some(text)) => Some(format!("{what} should not exist, but is {:?}", start_of(text))),
        _ => None,
    }
}
