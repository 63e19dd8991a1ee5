//! What is wrong with a config, and where.

use std::{collections::BTreeSet, fmt, path::Path, sync::Arc};

use super::{Located, Node};
use crate::base::OptionFault;

/// A place in a config file. Line 0 stands for the file as a whole.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub file: Arc<Path>,
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub fn of_file(file: &Path) -> Self {
        Self { file: file.into(), line: 0, column: 0 }
    }

    /// What a relative path written here is relative to.
    pub fn folder(&self) -> &Path {
        self.file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.file.display()),
            line => write!(f, "{}:{line}:{}", self.file.display(), self.column),
        }
    }
}

/// What is probably a mistake but does not stop a server, each with its place.
pub(crate) type Warnings = BTreeSet<(Position, String)>;

/// Everything that is wrong with a config. It displays as one line for each fault, in file order.
#[derive(Debug, Clone, Default)]
pub(crate) struct Faults {
    /// A set, since a subagent that inherits a faulty setting finds the same fault again.
    found: BTreeSet<(Position, String)>,
    /// Names whose definitions were faulty and left out. Using one is no further fault.
    left_out: BTreeSet<String>,
    /// The nodes that were faulty and left out. A list that lacks one is not judged for what is left of it.
    nodes_left_out: Vec<Node>,
}

impl Faults {
    /// `message` says what is wrong and then what to do about it.
    pub fn add(&mut self, at: &Position, message: impl Into<String>) {
        self.found.insert((at.clone(), message.into()));
    }

    /// Keeps an error as a fault.
    pub fn accept<T>(&mut self, at: &Position, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_err(|error| self.add(at, error.to_string())).ok()
    }

    /// Keeps what a module said of the options written at `node`, each fault at its own field.
    pub fn accept_options<T>(&mut self, node: &Node, result: Result<T, impl FieldFaults>) -> Option<T> {
        result.map_err(|faults| faults.report(node, self)).ok()
    }

    fn add_at_field<'a>(&mut self, node: &Node, field: impl Iterator<Item = &'a str> + Clone, message: &str) {
        let mut setting = node;
        for key in field.clone() {
            if was_left_out(setting, key, &self.nodes_left_out) {
                return;
            }
            setting = setting.under(key);
        }
        if setting.items().iter().any(|item| self.nodes_left_out.iter().any(|faulty| faulty.is(item))) {
            return;
        }
        let at = setting.position();
        match field.filter(|key| key.parse::<usize>().is_err()).last().filter(|key| !key.is_empty()) {
            Some(key) => self.add(at, format!("`{key}`: {message}")),
            None => self.add(at, message),
        }
    }

    /// Reports that there is no `kind` of this name.
    pub fn unknown<'a>(&mut self, kind: &str, name: &Located<String>, known: impl IntoIterator<Item = &'a str>) {
        if !self.is_left_out(name) {
            self.add(name.position(), format!("there is no {kind} named `{name}`; {}", choices(name, known)));
        }
    }

    pub(super) fn leave_out(&mut self, name: &str) {
        self.left_out.insert(name.to_owned());
    }

    pub(super) fn leave_out_node(&mut self, node: &Node) {
        self.nodes_left_out.push(node.clone());
    }

    pub fn is_left_out(&self, name: &str) -> bool {
        self.left_out.contains(name)
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// How many there are, and then a line for each.
    pub fn listed(&self) -> String {
        let count = match self.found.len() {
            1 => "a fault".to_owned(),
            count => format!("{count} faults"),
        };
        let lines = self.found.iter().map(|(at, message)| format!("\n{at}: {message}"));
        std::iter::once(count).chain(lines).collect()
    }

    /// The value, if nothing is wrong.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the config has {}", self.listed())
    }
}

impl std::error::Error for Faults {}

/// Faults that name their fields, since the module that found them knows no positions.
pub(crate) trait FieldFaults {
    fn report(self, node: &Node, faults: &mut Faults);
}

impl FieldFaults for OptionFault {
    fn report(self, node: &Node, faults: &mut Faults) {
        faults.add_at_field(node, self.field.iter().map(String::as_str), &self.message);
    }
}

impl<F: FieldFaults> FieldFaults for Vec<F> {
    fn report(self, node: &Node, faults: &mut Faults) {
        self.into_iter().for_each(|fault| fault.report(node, faults));
    }
}

/// Whether `field` is missing only because it was misspelt or had a faulty value, which has been reported.
pub(super) fn was_left_out(mapping: &Node, field: &str, left_out: &[Node]) -> bool {
    let is_kept = |(key, value): &&(Node, Node)| !left_out.iter().any(|faulty| faulty.is(key) || faulty.is(value));
    let (kept, faulty): (Vec<_>, Vec<_>) = mapping.entries().iter().partition(is_kept);
    kept.iter().all(|(key, _)| key.text() != field)
        && faulty.iter().any(|(key, _)| nearest(key.text(), [field]).is_some())
}

/// The known name that `given` is most likely a misspelling of.
fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(&given, &name.to_lowercase()), name));
    let close = distances.filter(|(distance, name)| *distance <= name.len().max(given.len()).div_ceil(3).min(4));
    close.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// The remedy for a name that is not among the known ones.
pub(crate) fn choices<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(given, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none to choose from, so remove it".to_owned(),
        None => format!("use one of: {}", known.join(", ")),
    }
}
