//! Telling how the cases went: to a person, and as JUnit XML.

use std::{
    io::{self, Write},
    time::Duration,
};

use indexmap::IndexSet;

use super::{case::Case, runner::Outcome};
use crate::{base::escape_markup, cli::terminal::inert, config::Position};

pub(super) struct CaseReport {
    name: String,
    position: Position,
    pub has_passed: bool,
    /// How many of its runs passed, and how many there were.
    score: (usize, usize),
    /// Its misses, and how it compares with a recorded thread.
    lines: Vec<String>,
    took: Duration,
}

impl CaseReport {
    pub fn new(case: &Case, outcomes: Vec<Outcome>, pass_rate: f64, took: Duration) -> Self {
        let (passed, runs) = (outcomes.iter().filter(|outcome| outcome.misses.is_empty()).count(), outcomes.len());
        let mut lines = match &outcomes[..] {
            [only] => only.misses.clone(),
            several => counted_misses(several),
        };
        let telling = outcomes.iter().find(|outcome| !outcome.misses.is_empty()).or(outcomes.last());
        lines.extend(telling.into_iter().flat_map(|outcome| outcome.notes.clone()));
        Self {
            name: case.own.name.clone(),
            position: case.position().clone(),
            has_passed: passed as f64 / runs as f64 >= pass_rate,
            score: (passed, runs),
            lines,
            took,
        }
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let (name, rate) = (inert(&self.name), self.rate().map(|rate| format!(", {rate}")).unwrap_or_default());
        match self.has_passed {
            true => writeln!(out, "ok      {name}{rate}")?,
            false => writeln!(out, "FAILED  {name} ({}){rate}", self.position)?,
        }
        self.lines.iter().try_for_each(|line| writeln!(out, "        {}", inert(line)))
    }

    fn rate(&self) -> Option<String> {
        let (passed, runs) = self.score;
        (runs > 1).then(|| format!("passed {passed} of {runs} runs ({}%)", 100 * passed / runs))
    }

    fn as_junit(&self) -> String {
        let (name, file) = (xml(&self.name), xml(&self.position.file.to_string_lossy()));
        let (line, seconds) = (self.position.line, self.took.as_secs_f64());
        let lines: Vec<_> = self.rate().iter().chain(&self.lines).map(|line| xml(line)).collect();
        let details = match (self.has_passed, lines.first()) {
            (_, None) => String::new(),
            (true, Some(_)) => format!("<system-out>{}</system-out>", lines.join("\n")),
            (false, Some(first)) => format!("<failure message=\"{first}\">{}</failure>", lines.join("\n")),
        };
        format!(
            "    <testcase name=\"{name}\" classname=\"{file}\" file=\"{file}\" line=\"{line}\" time=\"{seconds:.3}\">\
             {details}</testcase>\n"
        )
    }
}

/// Each miss once, with the number of runs that had it.
fn counted_misses(outcomes: &[Outcome]) -> Vec<String> {
    let all: IndexSet<_> = outcomes.iter().flat_map(|outcome| &outcome.misses).collect();
    let counted = |miss: &String| format!("{}× {miss}", outcomes.iter().filter(|it| it.misses.contains(miss)).count());
    all.into_iter().map(counted).collect()
}

fn failures(reports: &[CaseReport]) -> usize {
    reports.iter().filter(|report| !report.has_passed).count()
}

pub(super) fn print_total(reports: &[CaseReport], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "\n{} passed, {} failed", reports.len() - failures(reports), failures(reports))
}

pub(super) fn junit(reports: &[CaseReport]) -> String {
    let seconds = reports.iter().map(|report| report.took).sum::<Duration>().as_secs_f64();
    let counts = format!("tests=\"{}\" failures=\"{}\" time=\"{seconds:.3}\"", reports.len(), failures(reports));
    let cases: String = reports.iter().map(CaseReport::as_junit).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"harnessd\" {counts}>\n\
         {cases}  </testsuite>\n</testsuites>\n"
    )
}

/// For an element or an attribute. XML has no way to write control characters, or the two that are left out here.
fn xml(text: &str) -> String {
    escape_markup(&inert(text)).replace('"', "&quot;").replace(['\u{fffe}', '\u{ffff}'], "")
}
