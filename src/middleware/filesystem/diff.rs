//! What a call would do to a file, for the person who is asked about it.

use std::time::Duration;

use similar::TextDiff;

use super::{
    edit,
    tools::{FileTool, text},
};
use crate::{
    agent::Runtime,
    base::object_weight,
    fairness::offload_if_large,
    files::{Access, FileError, Operation},
    thread::{FileSeen, ToolCall},
};

/// The arguments have the rest, so an approval need not hold a large file twice.
const MOST_BYTES: usize = 64 << 10;

/// After this long the diff is still right, but may not be the shortest.
const DEADLINE: Duration = Duration::from_millis(100);

/// Comparing takes far longer than reading the same bytes.
const COST_PER_BYTE: usize = 32;

/// A unified diff, unless the call changes no text file, would fail, or may not read the file.
pub(super) async fn of_call(access: &Access, call: &ToolCall, runtime: &Runtime) -> Option<(String, FileSeen)> {
    let tool = FileTool::named(&call.name).filter(|tool| tool.operation() == Operation::Write)?;
    let path = tool.path(&call.args).ok()?;
    access.check(runtime, Operation::Read, &path).await.ok()?;
    let file = match access.files.read(runtime, &path).await {
        Err(FileError::NotFound) => None,
        found => Some(found.ok()?),
    };
    let bytes = file.as_ref().map_or(0, |file| file.content.len()) + object_weight(&call.args);
    let compare = || {
        let decoded = file.as_ref().map(|file| file.decode()).transpose().ok()?;
        if tool == FileTool::Edit && decoded.as_ref().is_some_and(|old| old.replaced) {
            return None;
        }
        let old = decoded.as_ref().map(|old| &*old.text);
        let new = match tool {
            FileTool::Write => Some(text(&call.args, "content").to_owned()),
            FileTool::Edit => Some(edit::preview(&access.files, &path, &call.args, old?)?),
            _ => None,
        };
        let diff = unified(&path.to_string(), old, new.as_deref());
        (!diff.is_empty()).then(|| (diff, FileSeen::new(path.to_string(), file.as_deref())))
    };
    offload_if_large(bytes * COST_PER_BYTE, compare).await
}

fn unified(path: &str, old: Option<&str>, new: Option<&str>) -> String {
    // A line break in a path must not pass for a line of the diff.
    let path = path.replace(char::is_control, "\u{fffd}");
    let name = |side, text: Option<_>| text.map_or("/dev/null".to_owned(), |_| format!("{side}{path}"));
    let lines = TextDiff::configure().timeout(DEADLINE).diff_lines(old.unwrap_or_default(), new.unwrap_or_default());
    let mut diff = lines.unified_diff().header(&name("a", old), &name("b", new)).to_string();
    if diff.len() > MOST_BYTES {
        let end = diff[..diff.floor_char_boundary(MOST_BYTES)].rfind('\n').map_or(0, |at| at + 1);
        let count = |sign: &str| diff[end..].lines().filter(|line| line.starts_with(sign)).count();
        let notice =
            format!("\\ {} more lines of this diff are left out (+{} -{})\n", count(""), count("+"), count("-"));
        diff.replace_range(end.., &notice);
    }
    diff
}

#[cfg(test)]
#[test]
fn a_long_diff_ends_at_a_line_and_says_what_is_missing() {
    let diff = unified("/a", None, Some(&"é\n".repeat(20_000)));
    let shown = diff.lines().filter(|line| *line == "+é").count();
    assert!(diff.starts_with("--- /dev/null\n+++ b/a\n") && diff.len() < MOST_BYTES + 100);
    assert!(diff.ends_with(&format!("+é\n\\ {0} more lines of this diff are left out (+{0} -0)\n", 20_000 - shown)));
}
