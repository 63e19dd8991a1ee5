//! `grep`.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use super::{
    hidden::Hidden,
    matcher::{Matcher, Query},
    search::{Output, STOPPED_EARLY, compile_glob, files_below},
    tools::{MAX_OUTPUT_CHARS, flag, integer, text},
};
use crate::{
    agent::Runtime,
    base::{Object, split_chars},
    fairness::{Deadline, TimedOut, Turn, Turns, offload_if_large, offload_if_slow, offload_with_deadline},
    files::{Access, FilePath, Listed, Listing, Refusal},
    middleware::text::{abridged, with_lf},
};

const DEFAULT_MAX_COUNT: usize = 1_000;
const GREP_TIME: Duration = Duration::from_secs(15);
/// One minified file must not take up a whole result.
const MAX_LINE_CHARS: usize = 2_000;
/// A step of a search takes about this many times less than a byte of the work that `fairness` counts in.
const STEPS_PER_BYTE: usize = 4;

/// A pattern that is slow to compile may take tens of megabytes, so only so many exist at once.
static LARGE_PATTERNS: LazyLock<Turns> = LazyLock::new(|| Turns::new(16, 4));

pub(super) async fn grep(
    access: &Access,
    runtime: &Runtime,
    path: &FilePath,
    args: &Object,
) -> Result<String, Refusal> {
    let search = Arc::new(Search::new(args).await?);
    let end = Instant::now() + GREP_TIME;
    let (found, hidden) = candidates(access, runtime, path, text(args, "glob")).await?;
    let mut allowance = integer(args, "max_count").map_or(DEFAULT_MAX_COUNT, |count| count as usize);
    let (mut output, mut notice) = (Output::default(), found.partial.then_some(STOPPED_EARLY));
    // What was replaced shows in a matching line, or may have been a match for a pattern that is not ASCII.
    let (mut first_undecodable, is_ascii) = (None, text(args, "pattern").is_ascii());
    for file in &found.entries {
        // The harness's own files may be larger than the limit, and are in memory already.
        if file.data.is_none() && file.size.is_some_and(|size| size > access.files.max_file_bytes(&file.path)) {
            continue;
        }
        let Ok(data) = access.files.read_listed(runtime, file).await else { continue };
        let bytes = data.content.len().max(search.matcher.cost(data.content.len()) / STEPS_PER_BYTE);
        let (search, path) = (search.clone(), file.path.clone());
        let in_file = move |deadline: &Deadline| {
            let Ok(decoded) = data.decode() else { return Ok((Hits::default(), false)) };
            Ok((search.file(&path, &decoded.text, allowance, &deadline.no_later_than(end))?, decoded.replaced))
        };
        let Ok((hits, replaced)) = offload_if_slow(bytes, GREP_TIME, in_file).await else {
            notice = Some(STOPPED_EARLY);
            break;
        };
        if replaced && (hits.count > 0 || !is_ascii) {
            first_undecodable.get_or_insert(&file.path);
        }
        allowance -= hits.count;
        hits.report.iter().for_each(|line| output.line(line));
        if hits.capped {
            notice = Some("More lines match than `max_count` allows, so this is partial.");
        } else if Instant::now() > end {
            notice = Some(STOPPED_EARLY);
        }
        if hits.capped || output.is_full() || Instant::now() > end {
            break;
        }
        tokio::task::consume_budget().await;
    }
    output.notes.extend(hidden.notice(!found.entries.is_empty()));
    output.notes.extend(first_undecodable.map(|path| {
        format!("Some files, such as {path}, are not UTF-8. Their invalid bytes were searched and shown as \u{fffd}.")
    }));
    let hint = match !flag(args, "regex") && looks_like_regex(text(args, "pattern")) {
        true => " The search was literal; set `regex` to use a regular expression.",
        false => "",
    };
    Ok(output.finish(|| format!("No matches in {path}.{hint}"), notice))
}

/// The files to search, by path.
async fn candidates(
    access: &Access,
    runtime: &Runtime,
    path: &FilePath,
    glob: &str,
) -> Result<(Listing, Hidden), Refusal> {
    let filter = if glob.is_empty() { None } else { Some(compile_glob(glob).await?) };
    if access.files.is_file(runtime, path).await? {
        let file = Listed::file(path.clone(), Some(access.files.read(runtime, path).await?));
        return Ok((Listing::from_iter([file]), Hidden::default()));
    }
    let (mut found, hidden) = files_below(access, runtime, path, filter).await?;
    offload_if_large(found.weight(), || found.entries.sort_by(|a, b| a.path.cmp(&b.path))).await;
    Ok((found, hidden))
}

fn looks_like_regex(pattern: &str) -> bool {
    ["|", ".*", ".+", r"\d", r"\w", r"\s", r"\b", r"\.", r"\("].iter().any(|sign| pattern.contains(sign))
}

enum OutputMode {
    Paths,
    Counts,
    Lines { context: usize },
}

struct Search {
    matcher: Matcher,
    mode: OutputMode,
    _place: Option<Turn>,
}

/// What one file adds to the result.
#[derive(Default)]
struct Hits {
    count: usize,
    /// More lines match than were allowed.
    capped: bool,
    report: Vec<String>,
}

impl Search {
    async fn new(args: &Object) -> Result<Self, Refusal> {
        let pattern = text(args, "pattern").to_owned();
        let query = Query { pattern, is_regex: flag(args, "regex"), ignore_case: flag(args, "ignore_case") };
        let (matcher, place) = if query.is_quick_to_compile() {
            (Matcher::new(&query), None)
        } else {
            let place = LARGE_PATTERNS.take().await;
            let compiled = offload_with_deadline(GREP_TIME, move |_| Ok(Matcher::new(&query))).await;
            (compiled.unwrap_or_else(|TimedOut| Err("it could not be compiled in time".to_owned())), Some(place))
        };
        Ok(Self {
            matcher: matcher.map_err(|fault| Refusal::BadArgument(format!("`pattern` is not valid: {fault}")))?,
            mode: match text(args, "output_mode") {
                "content" => OutputMode::Lines { context: integer(args, "context").unwrap_or(0) as usize },
                "count" => OutputMode::Counts,
                _ => OutputMode::Paths,
            },
            _place: place,
        })
    }

    /// `allowance` is how many more matching lines may be reported.
    fn file(&self, path: &FilePath, text: &str, allowance: usize, deadline: &Deadline) -> Result<Hits, TimedOut> {
        let (text, mut hits, mut capped) = (with_lf(text), Vec::new(), false);
        for (at, line) in text.lines().enumerate() {
            if !self.matcher.is_match(line, deadline)? {
                continue;
            }
            capped = hits.len() == allowance;
            if capped {
                break;
            }
            hits.push(at);
        }
        let report = match self.mode {
            _ if hits.is_empty() => Vec::new(),
            OutputMode::Paths => vec![path.to_string()],
            OutputMode::Counts => vec![format!("{path}: {}", hits.len())],
            OutputMode::Lines { context } => {
                [vec![format!("{path}:")], self.lines(&text, &hits, context, deadline)?].concat()
            }
        };
        Ok(Hits { count: hits.len(), capped, report })
    }

    /// As `grep -n` does, it marks a match with `:`, a line of context with `-`, and a gap with `--`.
    fn lines(&self, text: &str, hits: &[usize], context: usize, deadline: &Deadline) -> Result<Vec<String>, TimedOut> {
        let (mut shown, mut chars, mut last_shown) = (Vec::new(), 0, None);
        for (at, line) in text.lines().enumerate() {
            let Some(nearest) = hits.get(hits.partition_point(|hit| hit.saturating_add(context) < at)) else { break };
            if nearest.saturating_sub(context) > at {
                continue;
            }
            if context > 0 && last_shown.is_some_and(|last| last + 1 < at) {
                shown.push("  --".to_owned());
            }
            last_shown = Some(at);
            let mark = if hits.binary_search(&at).is_ok() { ':' } else { '-' };
            let numbered = format!("  {}{mark} {}", at + 1, self.excerpt(line, deadline)?);
            chars += numbered.chars().count();
            shown.push(numbered);
            if chars > MAX_OUTPUT_CHARS {
                break;
            }
        }
        Ok(shown)
    }

    /// A long line is shown from shortly before its match, with the column that `read_file` takes.
    fn excerpt(&self, line: &str, deadline: &Deadline) -> Result<String, TimedOut> {
        let is_long = !split_chars(line, MAX_LINE_CHARS).1.is_empty();
        let found = if is_long { self.matcher.find(line, deadline)? } else { None };
        let start = found.map_or(0, |found| line.floor_char_boundary(found.saturating_sub(MAX_LINE_CHARS / 4)));
        let shown = abridged(&line[start..], MAX_LINE_CHARS);
        Ok(match start {
            0 => shown.into_owned(),
            _ => format!("[from column {} ...]{shown}", line[..start].chars().count()),
        })
    }
}
