//! `ls` and `glob`, and what `grep` shares with them. Denied entries are dropped first, so no cap, count
//! or hint depends on them.

use std::{sync::Arc, time::Duration};

use super::{
    hidden::Hidden,
    tools::{MAX_OUTPUT_CHARS, text},
};
use crate::{
    agent::Runtime,
    base::Object,
    fairness::{Deadline, TimedOut, offload, offload_if_large, offload_if_slow},
    files::{Access, FileError, FilePath, Listed, Listing, Pattern, Refusal, Walk},
};

/// For matching a listing against a pattern.
const GLOB_TIME: Duration = Duration::from_secs(5);
pub(super) const STOPPED_EARLY: &str =
    "The search stopped early, so this is partial. Give a narrower `path` or pattern.";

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
    let pattern = compile_glob(text(args, "pattern")).await?;
    let (found, hidden) = files_below(access, runtime, path, Some(pattern)).await?;
    let mut output = Output::default();
    offload_if_large(found.weight(), || found.entries.iter().for_each(|file| output.line(&file.path))).await;
    output.notes.extend(hidden.notice(!found.entries.is_empty()));
    Ok(output.finish(|| format!("No files in {path} match."), found.partial.then_some(STOPPED_EARLY)))
}

/// The files that match, and what the pattern passed over.
pub(super) async fn files_below(
    access: &Access,
    runtime: &Runtime,
    directory: &FilePath,
    pattern: Option<Pattern>,
) -> Result<(Listing, Hidden), FileError> {
    let walk = match (pattern.clone(), directory.clone()) {
        (Some(pattern), top) => {
            Walk::entering(move |path| path.strip(&top).is_some_and(|p| pattern.could_match_below(&p)))
        }
        (None, _) => Walk::entering(|_| true),
    };
    let listing = Arc::new(access.files.list(runtime, directory, &walk).await?);
    let bytes = listing.weight().saturating_mul(pattern.as_ref().map_or(1, Pattern::size));
    let (access, directory, all) = (access.clone(), directory.clone(), listing.clone());
    let pick = move |deadline: &Deadline| {
        let matches = |path: &FilePath| {
            pattern.as_ref().is_none_or(|pattern| path.strip(&directory).is_some_and(|path| pattern.matches(&path)))
        };
        let (mut picked, mut hidden) = (Vec::<Listed>::new(), Hidden::default());
        for entry in &all.entries {
            deadline.check()?;
            if !entry.is_directory && matches(&entry.path) {
                picked.extend(access.shows(entry).then(|| entry.clone()));
            } else if let Some(pattern) = &pattern
                && entry.path.segments().any(|name| name.starts_with('.'))
                && access.shows(entry)
            {
                hidden.consider(entry, &directory, pattern);
            }
        }
        Ok((picked, hidden))
    };
    Ok(match offload_if_slow(bytes, GLOB_TIME, pick).await {
        Ok((entries, hidden)) => (Listing { entries, partial: listing.partial }, hidden),
        Err(TimedOut) => (Listing { entries: Vec::new(), partial: true }, Hidden::default()),
    })
}

/// Braces multiply, and each wildcard that they come to is compiled by itself.
pub(super) async fn compile_glob(text: &str) -> Result<Pattern, Refusal> {
    let (compile, is_simple) = (|| Pattern::for_search(text), text.len() <= 128 && text.matches('{').count() <= 1);
    if is_simple { compile() } else { offload(compile).await }.map_err(Refusal::BadArgument)
}

/// Whole lines, up to the size limit.
#[derive(Default)]
pub(super) struct Output {
    text: String,
    chars: usize,
    /// What the model should know of how complete the lines are.
    pub notes: Vec<String>,
}

impl Output {
    pub fn is_full(&self) -> bool {
        self.chars > MAX_OUTPUT_CHARS
    }

    pub fn line(&mut self, line: &str) {
        self.chars += line.chars().count() + 1;
        if !self.is_full() {
            self.text.extend([line, "\n"]);
        }
    }

    pub fn finish(mut self, if_empty: impl FnOnce() -> String, notice: Option<&str>) -> String {
        if self.text.pop().is_none() {
            self.text = if_empty();
        }
        let cut = self.is_full().then_some("The output was cut at its size limit. Narrow the request to see the rest.");
        let notices = self.notes.iter().map(String::as_str).chain(cut.or(notice));
        self.text.extend(notices.map(|notice| format!("\n\n[{notice}]")));
        self.text
    }
}
