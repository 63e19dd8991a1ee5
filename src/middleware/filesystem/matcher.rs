//! Matches a model's pattern against lines, and can be stopped in the middle of one.
//!
//! A search takes up to the size of the pattern times the size of the line, and `regex` cannot be
//! interrupted. Where that product is large, this walks the same automaton a byte at a time instead.

use regex::{Regex, RegexBuilder};
use regex_automata::{
    nfa::thompson::{self, NFA, State, WhichCaptures},
    util::{primitives::StateID, syntax},
};

use crate::fairness::{Deadline, TimedOut};

/// Compiling cannot be interrupted either, so this bounds its time.
const MAX_REGEX_BYTES: usize = 8 << 10;
/// States times bytes that `regex` is given at once. At worst that takes some tenths of a second.
const LONGEST_SEARCH: usize = 32 << 20;
const STATES_BETWEEN_CHECKS: usize = 10_000;

/// What to look for.
#[derive(Clone)]
pub(super) struct Query {
    pub pattern: String,
    pub is_regex: bool,
    pub ignore_case: bool,
}

impl Query {
    /// Repetitions and classes are what make a short pattern large.
    pub fn is_quick_to_compile(&self) -> bool {
        match self.is_regex {
            true => {
                self.pattern.len() <= 64 && ["{", "[", r"\p", r"\P"].iter().all(|sign| !self.pattern.contains(sign))
            }
            false => self.pattern.len() <= 1024,
        }
    }
}

pub(super) struct Matcher {
    regex: Regex,
    /// `None` for exact text, which is found in linear time.
    automaton: Option<NFA>,
}

impl Matcher {
    pub fn new(Query { pattern, is_regex, ignore_case }: &Query) -> Result<Self, String> {
        if *is_regex && pattern.len() > MAX_REGEX_BYTES {
            return Err(format!("a regular expression may have at most {MAX_REGEX_BYTES} bytes"));
        }
        let source = if *is_regex { pattern.clone() } else { regex::escape(pattern) };
        let regex =
            RegexBuilder::new(&source).case_insensitive(*ignore_case).build().map_err(|fault| fault.to_string())?;
        let automaton = (*is_regex || *ignore_case).then(|| {
            let mut compiler = NFA::compiler();
            compiler.syntax(syntax::Config::new().case_insensitive(*ignore_case));
            compiler.configure(thompson::Config::new().which_captures(WhichCaptures::None));
            compiler.build(&source).map_err(|fault| fault.to_string())
        });
        Ok(Self { regex, automaton: automaton.transpose()? })
    }

    /// The most steps that a search of so many bytes takes.
    pub fn cost(&self, bytes: usize) -> usize {
        bytes.saturating_mul(self.automaton.as_ref().map_or(1, |automaton| automaton.states().len()))
    }

    pub fn is_match(&self, line: &str, deadline: &Deadline) -> Result<bool, TimedOut> {
        deadline.check()?;
        match self.automaton_for(line) {
            Some(automaton) => Ok(walk(automaton, line, deadline)?.is_some()),
            None => Ok(self.regex.is_match(line)),
        }
    }

    /// Where the leftmost match starts.
    pub fn find(&self, line: &str, deadline: &Deadline) -> Result<Option<usize>, TimedOut> {
        deadline.check()?;
        match self.automaton_for(line) {
            Some(automaton) => walk(automaton, line, deadline),
            None => Ok(self.regex.find(line).map(|found| found.start())),
        }
    }

    fn automaton_for(&self, line: &str) -> Option<&NFA> {
        self.automaton.as_ref().filter(|_| self.cost(line.len()) > LONGEST_SEARCH)
    }
}

/// Where the leftmost match starts. It follows all candidates at once, each a state and where it began.
fn walk(automaton: &NFA, line: &str, deadline: &Deadline) -> Result<Option<usize>, TimedOut> {
    let (mut candidates, mut survivors) = (Vec::<(StateID, usize)>::new(), Vec::new());
    let mut visited_at = vec![None; automaton.states().len()];
    let (mut leftmost, mut visits) = (None, 0);
    for at in 0..=line.len() {
        if leftmost.is_none() && line.is_char_boundary(at) {
            candidates.push((automaton.start_anchored(), at));
        }
        // As a stack, with the earliest start on top, so that it wins a state that two of them reach.
        candidates.reverse();
        let byte = line.as_bytes().get(at).copied();
        while let Some((id, start)) = candidates.pop() {
            let seen_at = visited_at[id.as_usize()].replace(at);
            if seen_at == Some(at) || leftmost.is_some_and(|leftmost| leftmost <= start) {
                continue;
            }
            visits += 1;
            if visits % STATES_BETWEEN_CHECKS == 0 {
                deadline.check()?;
            }
            let began = |next: StateID| (next, start);
            match automaton.state(id) {
                State::ByteRange { trans } => {
                    survivors.extend(byte.filter(|byte| trans.matches_byte(*byte)).map(|_| began(trans.next)));
                }
                State::Sparse(ranges) => survivors.extend(byte.and_then(|byte| ranges.matches_byte(byte)).map(began)),
                State::Dense(table) => survivors.extend(byte.and_then(|byte| table.matches_byte(byte)).map(began)),
                State::Look { look, next } => {
                    let holds = automaton.look_matcher().matches(*look, line.as_bytes(), at);
                    candidates.extend(holds.then(|| began(*next)));
                }
                State::Union { alternates } => candidates.extend(alternates.iter().copied().map(began)),
                State::BinaryUnion { alt1, alt2 } => candidates.extend([*alt1, *alt2].map(began)),
                State::Capture { next, .. } => candidates.push(began(*next)),
                State::Match { .. } => leftmost = Some(start),
                State::Fail => {}
            }
        }
        if leftmost.is_some() && survivors.is_empty() {
            break;
        }
        std::mem::swap(&mut candidates, &mut survivors);
    }
    Ok(leftmost)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn matcher(pattern: &str, ignore_case: bool) -> Matcher {
        Matcher::new(&Query { pattern: pattern.to_owned(), is_regex: true, ignore_case }).unwrap()
    }

    #[test]
    fn the_walk_finds_what_regex_finds() {
        let patterns = ["", "^$", "abcd|c", r"\bé\w*", r"\Bb", "b+$", "(a|ab)*c", r"\d{2,3}?x", "É.", "[^a-c ]", "x*"];
        let lines = ["", "abcd", "abcx", "café été", "aabb", "ababc", "1234x", "éa"];
        let deadline = Deadline::after(Duration::from_secs(3600));
        for matcher in patterns.iter().flat_map(|pattern| [matcher(pattern, false), matcher(pattern, true)]) {
            for line in lines {
                let walked = walk(matcher.automaton.as_ref().unwrap(), line, &deadline);
                assert_eq!(
                    walked,
                    Ok(matcher.regex.find(line).map(|found| found.start())),
                    "{} in {line}",
                    matcher.regex
                );
            }
        }
    }

    #[test]
    fn a_deadline_holds_within_one_line() {
        let (slow, line) = (matcher("[ab]*a[ab]{3000}[cd]", false), "ab".repeat(5_000_000));
        assert_eq!(slow.is_match(&line, &Deadline::after(Duration::from_millis(5))), Err(TimedOut));
    }
}
