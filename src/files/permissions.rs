//! Which paths the model's file tools may read and write.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FilePath, Files, OptionFault, Pattern};

/// One rule. The first that has the operation and matches the path decides; no match means allow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PermissionRule {
    /// `read`, `write` or both.
    pub operations: Vec<Operation>,
    /// Glob patterns that start with `/`. `/dir/**` covers `/dir` and all it holds.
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
    /// The call gets an error result.
    Deny,
    /// A person decides.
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
    pub fn new(rules: &[PermissionRule]) -> Result<Self, OptionFault> {
        let rules = rules.iter().enumerate().map(|(index, rule)| Rule::new(rule).map_err(|fault| fault.under(index)));
        rules.collect::<Result<_, _>>().map(Self)
    }

    /// Refuses rules that a shell on these files would get past.
    pub fn check_enforceable(&self, files: &Files) -> Result<(), OptionFault> {
        for (index, rule) in self.0.iter().enumerate() {
            let exposed = |pattern: &Pattern| pattern.literal_prefixes().any(|prefix| files.shell_reaches(&prefix));
            if let Some(at) = rule.patterns.iter().position(exposed) {
                let message = "`execute` would get past this rule. With a shell, every pattern must lie under a route";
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
