//! `ls`, `glob` and `grep`. Denied entries are dropped first, so no cap, count or hint depends on them.

use std::time::{Duration, Instant};

use regex::{Regex, RegexBuilder};

use super::{
    access::{Access, Refusal},
    tools::{MAX_OUTPUT_CHARS, flag, integer, text},
};
use crate::{
    agent::Runtime,
    files::{FileError, FilePath, Listed, Listing, Pattern, Walk},
    middleware::text::{abridged, split_chars, with_lf},
    thread::Object,
};

const DEFAULT_MAX_COUNT: usize = 1_000;
const GREP_TIME: Duration = Duration::from_secs(15);
/// One minified file must not take up a whole result.
const MAX_LINE_CHARS: usize = 2_000;
const STOPPED_EARLY: &str = "The search stopped early, so this is partial. Give a narrower `path` or pattern.";

pub(super) async fn ls(access: &Access, runtime: &Runtime, path: &FilePath) -> Result<String, Refusal> {
    if access.files.is_file(runtime, path).await? {
        return Ok(path.to_string());
    }
    let mut output = Output::default();
    for (child, is_directory) in access.files.children(runtime, path, |entry| access.shows(entry)).await? {
        output.line(&if is_directory { child.as_prefix() } else { child.into() });
    }
    Ok(output.finish(|| format!("There is nothing in {path}"), None))
}

pub(super) async fn glob(
    access: &Access,
    runtime: &Runtime,
    path: &FilePath,
    args: &Object,
) -> Result<String, Refusal> {
    let pattern = Pattern::for_search(text(args, "pattern")).map_err(Refusal::BadArgument)?;
    let found = files_below(access, runtime, path, Some(pattern)).await?;
    let mut output = Output::default();
    found.entries.iter().for_each(|file| output.line(&file.path));
    Ok(output.finish(|| format!("No files in {path} match."), found.partial.then_some(STOPPED_EARLY)))
}

async fn files_below(
    access: &Access,
    runtime: &Runtime,
    directory: &FilePath,
    pattern: Option<Pattern>,
) -> Result<Listing, FileError> {
    let walk = match (pattern.clone(), directory.clone()) {
        (Some(pattern), top) => {
            Walk::entering(move |path| path.strip(&top).is_some_and(|p| pattern.could_match_below(&p)))
        }
        (None, _) => Walk::entering(|_| true),
    };
    let matches = |path: &FilePath| {
        pattern.as_ref().is_none_or(|pattern| path.strip(directory).is_some_and(|path| pattern.matches(&path)))
    };
    let mut listing = access.files.list(runtime, directory, &walk).await?;
    listing.entries.retain(|entry| !entry.is_directory && matches(&entry.path) && access.shows(entry));
    Ok(listing)
}

pub(super) async fn grep(
    access: &Access,
    runtime: &Runtime,
    path: &FilePath,
    args: &Object,
) -> Result<String, Refusal> {
    let deadline = Instant::now() + GREP_TIME;
    let mut search = Grep::new(args)?;
    let filter = Some(text(args, "glob")).filter(|glob| !glob.is_empty());
    let filter = filter.map(Pattern::for_search).transpose().map_err(Refusal::BadArgument)?;
    let mut found = match access.files.is_file(runtime, path).await? {
        true => Listing::from_iter([Listed::file(path.clone(), Some(access.files.read(runtime, path).await?))]),
        false => files_below(access, runtime, path, filter).await?,
    };
    found.entries.sort_by(|a, b| a.path.cmp(&b.path));
    for file in &found.entries {
        // The harness's own files may be larger than the limit, and are in memory already.
        if file.data.is_none() && file.size.is_some_and(|size| size > access.files.max_file_bytes(&file.path)) {
            continue;
        }
        if let Ok(data) = access.files.read_listed(runtime, file).await
            && let Ok(text) = data.as_text()
        {
            search.file(&file.path, text);
        }
        found.partial |= Instant::now() > deadline;
        if search.capped || search.output.is_full || Instant::now() > deadline {
            break;
        }
        tokio::task::consume_budget().await;
    }
    let notice = match search.capped {
        true => Some("More lines match than `max_count` allows, so this is partial."),
        false => found.partial.then_some(STOPPED_EARLY),
    };
    let hint = match !flag(args, "regex") && looks_like_regex(text(args, "pattern")) {
        true => " The search was literal; set `regex` to use a regular expression.",
        false => "",
    };
    Ok(search.output.finish(|| format!("No matches in {path}.{hint}"), notice))
}

fn looks_like_regex(pattern: &str) -> bool {
    ["|", ".*", ".+", r"\d", r"\w", r"\s", r"\b", r"\.", r"\("].iter().any(|sign| pattern.contains(sign))
}

enum OutputMode {
    Paths,
    Counts,
    Lines { context: usize },
}

struct Grep {
    regex: Regex,
    mode: OutputMode,
    /// How many more matching lines may be reported.
    allowance: usize,
    capped: bool,
    output: Output,
}

impl Grep {
    fn new(args: &Object) -> Result<Self, Refusal> {
        let pattern = text(args, "pattern");
        let source = if flag(args, "regex") { pattern.to_owned() } else { regex::escape(pattern) };
        let regex = RegexBuilder::new(&source).case_insensitive(flag(args, "ignore_case")).build();
        Ok(Self {
            regex: regex.map_err(|fault| Refusal::BadArgument(format!("`pattern` is not valid: {fault}")))?,
            mode: match text(args, "output_mode") {
                "content" => OutputMode::Lines { context: integer(args, "context").unwrap_or(0) as usize },
                "count" => OutputMode::Counts,
                _ => OutputMode::Paths,
            },
            allowance: integer(args, "max_count").map_or(DEFAULT_MAX_COUNT, |count| count as usize),
            capped: false,
            output: Output::default(),
        })
    }

    fn file(&mut self, path: &FilePath, text: &str) {
        let text = with_lf(text);
        let mut matching = text.lines().enumerate().filter(|(_, line)| self.regex.is_match(line)).map(|(at, _)| at);
        let hits: Vec<_> = matching.by_ref().take(self.allowance).collect();
        self.capped = hits.len() == self.allowance && matching.next().is_some();
        self.allowance -= hits.len();
        match self.mode {
            _ if hits.is_empty() => {}
            OutputMode::Paths => self.output.line(path),
            OutputMode::Counts => self.output.line(&format!("{path}: {}", hits.len())),
            OutputMode::Lines { context } => {
                self.output.line(&format!("{path}:"));
                self.lines(&text, &hits, context);
            }
        }
    }

    /// As `grep -n` does, it marks a match with `:`, a line of context with `-`, and a gap with `--`.
    fn lines(&mut self, text: &str, hits: &[usize], context: usize) {
        let mut last_shown = None;
        for (at, line) in text.lines().enumerate() {
            let Some(nearest) = hits.get(hits.partition_point(|hit| hit.saturating_add(context) < at)) else { break };
            if nearest.saturating_sub(context) > at {
                continue;
            }
            if context > 0 && last_shown.replace(at).is_some_and(|last| last + 1 < at) {
                self.output.line("  --");
            }
            let mark = if hits.binary_search(&at).is_ok() { ':' } else { '-' };
            self.output.line(&format!("  {}{mark} {}", at + 1, self.excerpt(line)));
        }
    }

    /// A long line is shown from shortly before its match, with the column that `read_file` takes.
    fn excerpt(&self, line: &str) -> String {
        let is_long = !split_chars(line, MAX_LINE_CHARS).1.is_empty();
        let found = is_long.then(|| self.regex.find(line)).flatten();
        let start = found.map_or(0, |found| line.floor_char_boundary(found.start().saturating_sub(MAX_LINE_CHARS / 4)));
        let shown = abridged(&line[start..], MAX_LINE_CHARS);
        match start {
            0 => shown.into_owned(),
            _ => format!("[from column {} ...]{shown}", line[..start].chars().count()),
        }
    }
}

/// Whole lines, up to the size limit.
#[derive(Default)]
struct Output {
    text: String,
    chars: usize,
    is_full: bool,
}

impl Output {
    fn line(&mut self, line: &str) {
        self.chars += line.chars().count() + 1;
        self.is_full = self.chars > MAX_OUTPUT_CHARS;
        if !self.is_full {
            self.text.extend([line, "\n"]);
        }
    }

    fn finish(mut self, if_empty: impl FnOnce() -> String, notice: Option<&str>) -> String {
        if self.text.pop().is_none() {
            self.text = if_empty();
        }
        let cut = self.is_full.then_some("The output was cut at its size limit. Narrow the request to see the rest.");
        self.text.extend(cut.or(notice).map(|notice| format!("\n\n[{notice}]")));
        self.text
    }
}
