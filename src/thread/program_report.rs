//! What a program has done, in words, for a model or a person who might otherwise do it again.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::Value;

use super::{Abandoned, Decision, Progress, ThreadState, ToolCall};
use crate::base::{Namespace, Object, shortened};

/// The result of a call that had not begun when its program ended.
pub(crate) const PROGRAM_ENDED_FIRST: &str = "This call did not run, because its program ended first.";

pub(crate) const CALL_CANCELLED: &str = "This call did not run, because its program cancelled it.";

/// How many calls of one tool with one fate are listed. The rest are counted.
const LISTED_SUCCESSES: usize = 20;
const LISTED_OTHERS: usize = 100;
/// A line has this much of each of its texts.
const LISTED_CHARS: usize = 160;
/// One long argument must not push out the id that follows it.
const ARGUMENT_CHARS: usize = 40;

/// What became of a call, as a phrase that follows it.
type Fate = &'static str;

const SUCCEEDED: Fate = "succeeded";
const APPROVED: Fate = "succeeded, with approval";
const FAILED: Fate = "ended in an error";
const UNKNOWN: Fate = "began, and may or may not have had an effect";
const NOT_RUN: Fate = "did not run";
const REFUSED: Fate = "did not run, because a person did not approve";
const ANSWERED: Fate = "did not run, because a person answered instead";
const REPLACED: Fate = "gave way to a person's edit";

struct Line<'a> {
    call: &'a ToolCall,
    fate: Fate,
    detail: Option<String>,
}

impl ThreadState {
    /// A list of a program's calls. `None` if it has made none.
    pub fn calls_made_by(&self, program: &Namespace) -> Option<String> {
        list("Its calls, in order. What they did stays done, so it must not be repeated:", self.lines(program))
    }

    /// Those of them that a person kept from running as they were made, which the program may never have noticed.
    pub fn calls_overruled_in(&self, program: &Namespace) -> Option<String> {
        let mut lines = self.lines(program);
        lines.retain(|line| [REFUSED, ANSWERED, REPLACED].contains(&line.fate));
        list("Not all of its calls ran as they were made:", lines)
    }

    /// Those that failed, of the calls at these places.
    pub fn failures_among(&self, program: &Namespace, calls: &BTreeSet<usize>) -> Option<String> {
        let lines = self.lines(program).into_iter().enumerate();
        let failures = lines.filter(|(place, line)| calls.contains(place) && line.fate == FAILED);
        list("It did not wait for these calls, which were sent:", failures.map(|(_, line)| line).collect())
    }

    fn lines(&self, namespace: &Namespace) -> Vec<Line<'_>> {
        let state = self.agent(namespace);
        let Some((program, open)) = state.and_then(|state| state.program.as_ref().zip(state.open.as_ref())) else {
            return Vec::new();
        };
        let lines = open.calls().zip(&open.progress).enumerate().map(|(index, (call, progress))| {
            let (fate, detail) = match progress {
                Progress::Finished(result) => {
                    fate_of(&result.text(), result.has_failed(), program.decisions.get(&index).map(|it| &**it))
                }
                _ if self.has_begun(namespace, index) => (UNKNOWN, None),
                _ => (NOT_RUN, None),
            };
            Line { call, fate, detail }
        });
        lines.collect()
    }
}

fn fate_of(result: &str, has_failed: bool, decision: Option<&Decision>) -> (Fate, Option<String>) {
    match decision {
        _ if [PROGRAM_ENDED_FIRST, CALL_CANCELLED].contains(&result) => (NOT_RUN, None),
        _ if result == Abandoned::UnderWay.cause() => (UNKNOWN, None),
        Some(Decision::Reject(reason)) => (REFUSED, reason.as_deref().map(start_of)),
        Some(Decision::Lapsed) => (REFUSED, None),
        Some(Decision::Respond(text)) => (ANSWERED, Some(start_of(text))),
        Some(Decision::Edit(action)) => {
            let outcome = if has_failed { format!("{FAILED}: {}", start_of(result)) } else { SUCCEEDED.to_owned() };
            (REPLACED, Some(format!("{} {outcome}", written(&action.name, &action.args))))
        }
        _ if has_failed => (FAILED, Some(start_of(result))),
        Some(Decision::Approve | Decision::ApproveForThread) => (APPROVED, None),
        None => (SUCCEEDED, None),
    }
}

/// Each tool and fate has its own room, so that a thousand reads do not crowd out one refund.
fn list(heading: &str, lines: Vec<Line<'_>>) -> Option<String> {
    let room = |fate| if fate == SUCCEEDED { LISTED_SUCCESSES } else { LISTED_OTHERS };
    let (mut text, mut groups) = (heading.to_owned(), IndexMap::<_, (usize, &ToolCall)>::new());
    for Line { call, fate, detail } in lines {
        let (count, last) = groups.entry((&call.name, fate)).or_insert((0, call));
        (*count, *last) = (*count + 1, call);
        if *count <= room(fate) {
            let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
            text += &format!("\n- {} {fate}{detail}", written(&call.name, &call.args));
        }
    }
    for (&(tool, fate), (count, last)) in groups.iter().filter(|((_, fate), (count, _))| *count > room(fate)) {
        let (more, tool) = (count - room(fate), start_of(tool));
        text += &format!("\n- {more} more calls of {tool} {fate}, the last being {}", written(&last.name, &last.args));
    }
    (!groups.is_empty()).then_some(text)
}

fn written(tool: &str, args: &Object) -> String {
    let briefly =
        |value: &Value| value.as_str().map_or_else(|| value.clone(), |text| shortened(text, ARGUMENT_CHARS).into());
    let args: Value = args.iter().map(|(name, value)| (name.clone(), briefly(value))).collect();
    format!("{} {}", start_of(tool), start_of(&args.to_string()))
}

fn start_of(text: &str) -> String {
    shortened(text.lines().next().unwrap_or_default(), LISTED_CHARS)
}
