//! What a case expects, and how a run falls short of it.

use std::fmt;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::json;

use super::mocks::Call;
use crate::{
    base::{Namespace, Object},
    config::Either,
    thread::{Ending, ThreadState},
};

/// How much of a text a miss quotes.
const QUOTED_BYTES: usize = 300;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expectations {
    /// All the calls, in any order.
    calls: Option<Vec<Either<String, Pattern>>>,
    /// Some of them.
    includes: Vec<Either<String, Pattern>>,
    never: Vec<Either<String, Pattern>>,
    /// A part of each file's text, or `None` if there must be no such file.
    files: IndexMap<String, Option<String>>,
    /// A part of the last reply.
    text: Option<String>,
    /// A part of the message with which the run fails. Without it, the run must not fail.
    error: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pattern {
    name: String,
    /// Some of its arguments.
    #[serde(default)]
    args: Object,
    by: Option<String>,
    /// A part of its result.
    result: Option<String>,
    /// The same, for a call that fails. Without it, a call that fails does not match.
    error: Option<String>,
}

impl Pattern {
    fn all(written: &[Either<String, Self>]) -> Vec<Self> {
        let full = written.iter().map(|pattern| match pattern {
            Either::Short(name) => Self { name: name.clone(), ..Self::default() },
            Either::Mapping(pattern) => pattern.clone(),
        });
        full.collect()
    }

    fn matches(&self, call: &Call) -> bool {
        self.name == call.name
            && self.args.iter().all(|(name, value)| call.args.get(name) == Some(value))
            && self.by.as_ref().is_none_or(|by| *by == call.by)
            && self.error.is_some() == call.failed
            && self.result.iter().chain(&self.error).all(|part| call.result.contains(part))
    }
}

impl Expectations {
    pub fn misses(&self, ending: &Ending, state: &ThreadState, calls: &[Call]) -> Vec<String> {
        let mut misses = self.missed_calls(calls);
        let files = state.files(&Namespace::ROOT);
        for (path, part) in &self.files {
            let text = files.get(path).map(|file| file.content.as_str());
            misses.extend(differs(&format!("the file {path}"), part.as_deref(), text));
        }
        if let Some(part) = &self.text {
            let reply = state.main().messages.iter().rfind(|message| message.generation().is_some());
            misses.extend(differs("the last reply", Some(part), reply.map(|reply| reply.text()).as_deref()));
        }
        let error = if let Ending::Failed(failure) = ending { Some(failure.message.as_str()) } else { None };
        misses.extend(differs("the run's error", self.error.as_deref(), error));
        misses
    }

    fn missed_calls(&self, calls: &[Call]) -> Vec<String> {
        let mut misses = Vec::new();
        for (written, is_whole) in [(self.calls.as_ref(), true), (Some(&self.includes), false)] {
            let Some(patterns) = written.map(|written| Pattern::all(written)) else { continue };
            let mut taken = vec![None; calls.len()];
            for (index, pattern) in patterns.iter().enumerate() {
                if !assign(index, &patterns, calls, &mut taken, &mut vec![false; calls.len()]) {
                    misses.push(format!("missing call: {pattern}"));
                }
            }
            let extra = calls.iter().zip(taken).filter(|(_, taker)| is_whole && taker.is_none());
            misses.extend(extra.map(|(call, _)| format!("unexpected call: {call}")));
        }
        let never = Pattern::all(&self.never);
        let forbidden = calls.iter().filter(|call| never.iter().any(|pattern| pattern.matches(call)));
        misses.extend(forbidden.map(|call| format!("forbidden call: {call}")));
        misses
    }
}

/// Finds a pattern a call of its own, moving earlier patterns to other calls if that makes room.
fn assign(
    pattern: usize,
    patterns: &[Pattern],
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

fn differs(what: &str, part: Option<&str>, text: Option<&str>) -> Option<String> {
    match (part, text) {
        (Some(part), Some(text)) if !text.contains(part) => {
            Some(format!("{what} should contain {part:?}, but is {:?}", start_of(text)))
        }
        (Some(part), None) => Some(format!("{what} should contain {part:?}, but there is none")),
        (None, Some(text)) => Some(format!("{what} should not exist, but is {:?}", start_of(text))),
        _ => None,
    }
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(QUOTED_BYTES)]
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, json!(self.args))?;
        let parts = [("by", &self.by), ("giving", &self.result), ("failing with", &self.error)];
        parts.iter().try_for_each(|(label, text)| text.iter().try_for_each(|text| write!(f, " {label} {text:?}")))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (args, outcome) = (json!(self.args).to_string(), if self.failed { "failing with" } else { "giving" });
        write!(f, "{} {} by {:?} {outcome} {:?}", self.name, start_of(&args), self.by, start_of(&self.result))
    }
}
