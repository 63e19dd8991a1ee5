//! Which paths the model's file tools may read and write.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FilePath, Files, Pattern};
use crate::base::OptionFault;

/// One rule. The first that has the operation and matches the path decides; no match means allow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PermissionRule {
    /// `read`, `write` or both.
    pub operations: Vec<Operation>,
    /// Glob patterns that start with `/`. `*`, `?` and `[a-c]` match within a name, even one that starts with a dot,
    /// `**` matches any depth, and `{a,b}` either. `/dir/**` covers `/dir` and all it holds, and `/dir` only that name.
    pub paths: Vec<String>,
    /// Default: `allow`.
    #[serde(default)]
    pub mode: Mode,
}

/// What a file tool does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "FileOperation")]
pub(crate) enum Operation {
    /// `ls`, `read_file`, `glob` and `grep`.
    Read,
    /// `write_file`, `edit_file` and `delete`.
    Write,
}

/// What a rule does with a call that it matches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "PermissionMode")]
pub(crate) enum Mode {
    /// The call runs.
    #[default]
    Allow,
    /// The call gets an error result, whether or not the file exists. A directory is not deleted if a write could be
    /// denied below it.
    Deny,
    /// A person decides. A listing, search or deletion asks if its directory overlaps the pattern's literal prefix, and
    /// a symbolic link to such a path is refused.
    Interrupt,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

/// An agent's rules, compiled.
#[derive(Debug, Default)]
pub(crate) struct Permissions(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    operations: Vec<Operation>,
    patterns: Vec<Pattern>,
    mode: Mode,
}

impl Permissions {
    /// A fault's field starts with the index of its rule.
    pub fn new(rules: &[PermissionRule]) -> Result<Self, Vec<OptionFault>> {
        let rules = rules.iter().enumerate().map(|(index, rule)| Rule::new(rule).map_err(|fault| fault.under(index)));
        OptionFault::gather(rules).map(Self)
    }

    /// Refuses rules that a shell on these files would get past.
    pub fn check_enforceable(&self, files: &Files) -> Result<(), OptionFault> {
        for (index, rule) in self.0.iter().enumerate() {
            let exposed = |pattern: &Pattern| pattern.literal_prefixes().any(|prefix| files.shell_reaches(&prefix));
            if let Some(at) = rule.patterns.iter().position(exposed) {
                let message = "`execute` would get past this rule. With a shell, every pattern must lie under a route";
                return Err(OptionFault::new(at, message).under("paths").under(index));
            }
            let mounted = |pattern: &Pattern| {
                pattern.literal_prefixes().any(|prefix| files.mount(&prefix).is_mounted)
                    || files.mounted_routes().any(|route| pattern.could_match_below(route))
            };
            let guards_reading = rule.mode != Mode::Allow && rule.operations.contains(&Operation::Read);
            if let Some(at) = rule.patterns.iter().position(mounted).filter(|_| guards_reading) {
                let message = "`execute` would get past this rule, since its route has `mount: true`";
                return Err(OptionFault::new(at, message).under("paths").under(index));
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the agent needs an approval gate for them.
    pub fn has_interrupts(&self) -> bool {
        self.0.iter().any(|rule| rule.mode == Mode::Interrupt)
    }

    pub fn mode(&self, operation: Operation, path: &FilePath) -> Mode {
        let applies =
            |rule: &&Rule| rule.operations.contains(&operation) && rule.patterns.iter().any(|p| p.matches(path));
        self.0.iter().find(applies).map_or(Mode::Allow, |rule| rule.mode)
    }

    /// Whether a deny rule could match something below a directory, whatever the order of the rules.
    pub fn may_deny_below(&self, operation: Operation, directory: &FilePath) -> bool {
        self.patterns(operation, Mode::Deny).any(|pattern| pattern.could_match_below(directory))
    }

    /// Whether a path, with all it holds, overlaps the literal prefix of an interrupt rule.
    pub fn may_interrupt_within(&self, operation: Operation, path: &FilePath) -> bool {
        let mut prefixes = self.patterns(operation, Mode::Interrupt).flat_map(Pattern::literal_prefixes);
        prefixes.any(|prefix| prefix.contains(path) || path.contains(&prefix))
    }

    fn patterns(&self, operation: Operation, mode: Mode) -> impl Iterator<Item = &Pattern> {
        let rules = self.0.iter().filter(move |rule| rule.mode == mode && rule.operations.contains(&operation));
        rules.flat_map(|rule| &rule.patterns)
    }
}

impl Rule {
    fn new(rule: &PermissionRule) -> Result<Self, OptionFault> {
        if rule.operations.is_empty() {
            return Err(OptionFault::new("operations", "name `read`, `write` or both"));
        }
        if rule.paths.is_empty() {
            return Err(OptionFault::new("paths", "name at least one pattern"));
        }
        let patterns = rule.paths.iter().enumerate().map(|(at, text)| {
            Pattern::for_rule(text).map_err(|fault| OptionFault::new(at, format!("`{text}`: {fault}")).under("paths"))
        });
        Ok(Self { operations: rule.operations.clone(), patterns: patterns.collect::<Result<_, _>>()?, mode: rule.mode })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn rules(rules: &[(&str, Mode)]) -> Result<Permissions, Vec<OptionFault>> {
        let rule = |(path, mode): &(&str, Mode)| PermissionRule {
            operations: vec![Operation::Write],
            paths: vec![(*path).to_owned()],
            mode: *mode,
        };
        Permissions::new(&rules.iter().map(rule).collect::<Vec<_>>())
    }

    fn path(text: &str) -> FilePath {
        FilePath::parse(text).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_spelling_of_a_path_gets_past_a_deny_rule(
            pattern in select(&["/top/sécrets/**", "/top/sécrets/", "//top/./s?crets/**", "/**/{keys,sécrets}/**", "/*/s[éè]*/**"][..]),
            below in vec("[.a\n*é ~:%]{1,4}", 0..4),
            separators in vec(select(&["/", "//", "\\", "/./", "\\.\\", "/.//", "/x/../"][..]), 6),
            start in select(&["", "/", "//", "./", "\\", "/./", "../", "~/", "c:/"][..]),
            end in select(&["", "/", "/.", "\\", "//"][..]),
        ) {
            let names: Vec<_> = ["top", "sécrets"].into_iter().chain(below.iter().map(String::as_str)).collect();
            let rest = names[1..].iter().zip(&separators).map(|(name, separator)| format!("{separator}{name}"));
            let spelling = format!("{start}top{}{end}", rest.collect::<String>());
            let Ok(parsed) = FilePath::parse(&spelling) else {
                prop_assert!(spelling.contains("..") || matches!(start, "~/" | "c:/"), "{spelling:?} was refused");
                return Ok(());
            };
            let permissions = rules(&[(pattern, Mode::Deny)]).unwrap();
            prop_assert_eq!(&parsed, &path(&names.join("/")));
            prop_assert_eq!(permissions.mode(Operation::Write, &parsed), Mode::Deny);
            for ancestor in std::iter::successors(parsed.parent(), FilePath::parent) {
                prop_assert!(permissions.may_deny_below(Operation::Write, &ancestor));
            }
        }

        #[test]
        fn any_text_is_a_pattern_or_a_fault(text in r"/[/*?\[\]{},!^\\.é&~-]{0,12}") {
            if let Ok(pattern) = Pattern::for_rule(&text) {
                for probe in ["/", "/é", "/-/é", "/.é/&"].map(path).iter().filter(|probe| pattern.matches(probe)) {
                    prop_assert!(pattern.literal_prefixes().any(|prefix| prefix.contains(probe)));
                }
            }
        }
    }

    #[test]
    fn rules_match_whole_segments_and_their_own_operation() {
        let permissions =
            rules(&[("/a/open/**", Mode::Allow), ("/a/**", Mode::Deny), ("/b/*.key", Mode::Deny)]).unwrap();
        let denied = |text| permissions.mode(Operation::Write, &path(text)) == Mode::Deny;
        assert_eq!(["/a", "/a/.x", "/b/.key"].map(denied), [true; 3]);
        assert_eq!(["/ab", "/a/open", "/b/c/d.key"].map(denied), [false; 3]);
        assert_eq!(permissions.mode(Operation::Read, &path("/a")), Mode::Allow);
        let guarded = |text| permissions.may_deny_below(Operation::Write, &path(text));
        assert_eq!(["/a/open", "/b", "/b/c", "/c"].map(guarded), [true, true, false, false]);
    }

    #[test]
    fn a_bad_pattern_is_named_by_its_place() {
        for bad in ["secrets/**", "/a/../b", "/{a,..}/b", "/~/b", "/[z-a]"] {
            let faults = rules(&[(bad, Mode::Allow), ("/fine", Mode::Deny), (bad, Mode::Deny)]).unwrap_err();
            let places: Vec<_> = faults.iter().map(|fault| fault.field.join(".")).collect();
            assert_eq!(places, ["0.paths.0", "2.paths.0"], "{bad}");
        }
    }
}
