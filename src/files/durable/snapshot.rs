//! From a workspace on disk to a tree. Only the files that have changed are read.
//!
//! A change is found by comparing each entry's status with the folder's index, as git does.

use std::{collections::BTreeMap, iter};

use cap_std::fs::Dir;

use super::{
    Rules,
    chunks::{Content, Sink},
    folder::Index,
    scan::{FileStatus, Found, Scan, Scanner, as_path},
    tree::{Node, RawPath, Tree},
};
use crate::files::FileError;

/// `before` is how the folder stood before the change, and `indexed_micros` when that was noted, by the disk's clock.
pub(super) fn snapshot(
    top: &Dir,
    rules: &Rules,
    (before, indexed_micros): (Index, i64),
    sink: &Sink,
) -> Result<Index, FileError> {
    let mut scanner = Scanner::new(top, rules);
    let scan = scanner.scan()?;
    let untouched = Tree(stored_though_excluded(top, rules, &before.tree, &scan));
    rules.check_size(before.tree.size(), scan.size().saturating_add(untouched.size()))?;

    let known_content = |path: &[u8], status: &FileStatus| -> Option<Content> {
        // A file that was changed in the very tick of the index could have been changed again unseen.
        let is_settled = status.changed_micros.is_some_and(|changed| changed < indexed_micros);
        let is_same = is_settled && before.scan.0.get(path) == Some(&Found::File(*status));
        before.tree.0.get(path).filter(|_| is_same)?.content()
    };
    let mut entries = Vec::with_capacity(scan.0.len());
    for (path, found) in &scan.0 {
        let node = match found {
            Found::Directory { mode } => Node::Directory { mode: *mode },
            Found::Link { target } => Node::Link { target: target.clone() },
            Found::File(status) => {
                let content = match known_content(path, status) {
                    Some(content) => content,
                    None => sink.add_file(scanner.open(path, status)?, status.size)?,
                };
                Node::File { mode: status.mode, modified_micros: status.modified_micros, content }
            }
        };
        entries.push((path.clone(), node));
    }
    let tree = Tree(entries.into_iter().chain(untouched.0).collect());
    Rules::check_count(tree.0.len(), tree.name_bytes())?;
    Ok(Index { tree, scan })
}

/// What was stored under other rules, as by another of the thread's agents. It stays as it was until it is removed.
fn stored_though_excluded(top: &Dir, rules: &Rules, before: &Tree, scan: &Scan) -> BTreeMap<RawPath, Node> {
    let is_in_scanned_directory = |path: &[u8]| match path.iter().rposition(|byte| *byte == b'/') {
        Some(slash) => matches!(scan.0.get(&path[..slash]), Some(Found::Directory { .. })),
        None => true,
    };
    let excluded = before.0.iter().filter(|(path, node)| rules.excludes(path, matches!(node, Node::Directory { .. })));
    excluded
        .filter(|(path, _)| !scan.0.contains_key(*path) && is_in_scanned_directory(path))
        .filter(|(path, _)| top.symlink_metadata(as_path(path)).is_ok())
        .flat_map(|entry @ (path, _)| iter::once(entry).chain(before.below(path)))
        .map(|(path, node)| (path.clone(), node.clone()))
        .collect()
}
