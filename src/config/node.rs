//! YAML as a tree whose nodes know where they were written.

use std::{path::Path, sync::Arc};

use serde_json::{Number, Value};

use super::{Located, Position};

/// A value. An alias shares the node of its anchor.
#[derive(Debug, Clone)]
pub(crate) struct Node(Arc<(Position, Shape)>);

#[derive(Debug, Clone)]
pub(super) enum Shape {
    Scalar(Scalar),
    List(Vec<Node>),
    Mapping(Vec<(Node, Node)>),
    /// It could not be read, and that has been reported.
    Faulty,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Scalar {
    pub text: String,
    /// As it was written, if it had variables. Messages show this, since a variable may be secret.
    pub unexpanded: Option<String>,
    /// Without quotes, so that it may be a number, a boolean or null.
    pub plain: bool,
}

impl Scalar {
    pub fn shown(&self) -> &str {
        self.unexpanded.as_ref().unwrap_or(&self.text)
    }

    pub fn is_null(&self) -> bool {
        self.plain && (self.text.is_empty() || matches!(self.shown(), "~" | "null" | "Null" | "NULL"))
    }

    pub fn boolean(&self) -> Option<bool> {
        match self.text.trim() {
            "true" | "True" | "TRUE" => Some(true),
            "false" | "False" | "FALSE" => Some(false),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<Number> {
        self.text.trim().parse().ok()
    }

    /// What it is where nothing says which type is wanted.
    pub fn untyped(&self) -> Value {
        if self.is_null() {
            return Value::Null;
        }
        let typed = || self.boolean().map(Value::Bool).or_else(|| self.number().map(Value::Number));
        self.plain.then(typed).flatten().unwrap_or_else(|| self.text.as_str().into())
    }
}

impl Node {
    pub(super) fn new(position: Position, shape: Shape) -> Self {
        Self(Arc::new((position, shape)))
    }

    pub fn position(&self) -> &Position {
        &self.0.0
    }

    pub(super) fn shape(&self) -> &Shape {
        &self.0.1
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn scalar(&self) -> Option<&Scalar> {
        if let Shape::Scalar(scalar) = self.shape() { Some(scalar) } else { None }
    }

    pub fn is_null(&self) -> bool {
        self.scalar().is_some_and(Scalar::is_null)
    }

    /// The text of a scalar, such as a key. Anything else has none.
    pub fn text(&self) -> &str {
        self.scalar().map_or("", |scalar| &scalar.text)
    }

    pub fn entries(&self) -> &[(Self, Self)] {
        if let Shape::Mapping(entries) = self.shape() { entries } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Shape::List(items) = self.shape() { items } else { &[] }
    }

    /// Every scalar at any depth, with its place and the nearest key above it.
    pub(super) fn scalars(&self) -> impl Iterator<Item = (&str, &Scalar, &Position)> {
        let mut pending = vec![("", self)];
        std::iter::from_fn(move || {
            loop {
                let (key, node) = pending.pop()?;
                match node.shape() {
                    Shape::Mapping(entries) => pending.extend(entries.iter().map(|(key, value)| (key.text(), value))),
                    Shape::List(items) => pending.extend(items.iter().map(|item| (key, item))),
                    Shape::Scalar(scalar) => return Some((key, scalar, node.position())),
                    Shape::Faulty => {}
                }
            }
        })
    }

    /// The value under a key, or at an index.
    pub fn get(&self, key: &str) -> Option<&Self> {
        match self.shape() {
            Shape::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => self.entries().iter().find(|(name, _)| name.text() == key).map(|(_, value)| value),
        }
    }

    /// The same, or else this node, as the nearest place to point to.
    pub fn under(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(self)
    }

    /// Of an entry that is a name, or a mapping from a name to options: that name.
    pub fn head(&self) -> Located<String> {
        let node = self.entries().first().map_or(self, |(name, _)| name);
        Located { value: node.text().to_owned(), node: node.clone() }
    }

    /// Of such an entry: its options, if it has any.
    pub fn options(&self) -> Option<&Self> {
        self.entries().first().map(|(_, options)| options).filter(|options| !options.is_null())
    }
}

impl Default for Node {
    /// For a setting that no file gave.
    fn default() -> Self {
        Self::new(Position::of_file(Path::new("built-in")), Shape::Scalar(Scalar { plain: true, ..Scalar::default() }))
    }
}
