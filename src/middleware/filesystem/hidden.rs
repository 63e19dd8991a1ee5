//! What a search's wildcards passed over because its name starts with a dot. Unless it is told, a model concludes that
//! a file such as `.github/ci.yml` does not exist.

use std::collections::BTreeSet;

use crate::files::{FilePath, Listed, Pattern};

const MOST_NAMED: usize = 10;
/// Every repository has one, and no search is meant for it.
const NEVER_NAMED: &str = ".git";

#[derive(Default)]
pub(super) struct Hidden {
    directories: BTreeSet<String>,
    files: BTreeSet<String>,
}

impl Hidden {
    /// Takes note of an entry below `top` that the pattern would have matched or entered but for a dot.
    pub fn consider(&mut self, entry: &Listed, top: &FilePath, pattern: &Pattern) {
        let Some(relative) = entry.path.strip(top).filter(|path| pattern.skips_for_a_dot(path, entry.is_directory))
        else {
            return;
        };
        if relative.segments().any(|name| name == NEVER_NAMED) {
            return;
        }
        let ancestors = std::iter::successors(Some(entry.path.clone()), FilePath::parent);
        let is_hidden = |path: &FilePath| path.name().starts_with('.');
        let Some(outermost) = ancestors.take_while(|path| path != top).filter(is_hidden).last() else { return };
        if entry.is_directory || outermost != entry.path {
            self.directories.insert(outermost.as_prefix());
        } else {
            self.files.insert(outermost.into());
        }
    }

    /// A pattern such as `*.py` is rarely meant for hidden files, so they are named only when nothing else matched.
    pub fn notice(&self, found_any: bool) -> Option<String> {
        let skipped = self.directories.iter().chain(self.files.iter().filter(|_| !found_any));
        let mut names: Vec<_> = skipped.map(String::as_str).take(MOST_NAMED + 1).collect();
        if let Some(one_too_many) = names.get_mut(MOST_NAMED) {
            *one_too_many = "and more";
        }
        let remedy = "To search one, give it as `path` or spell its dot in the pattern.";
        (!names.is_empty()).then(|| format!("Wildcards skipped these hidden names: {}. {remedy}", names.join(", ")))
    }
}
