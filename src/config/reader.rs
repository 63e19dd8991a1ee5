//! From the tree to typed settings, by way of serde.
//!
//! Serde stops at the first error. To find them all, each faulty node is reported and left out, and
//! reading starts again. So the option structs of other modules need know nothing of faults.

use std::{cell::RefCell, fmt, sync::LazyLock};

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Expected, IntoDeserializer, MapAccess,
    SeqAccess, Unexpected, VariantAccess, Visitor,
};
use serde_json::Value;

use super::{
    Faults,
    fault::{choices, was_left_out},
    node::{Node, Scalar, Shape},
};

/// The name of a newtype that wants its node, which it then finds in [`OFFERED`].
pub(super) const WANTS_NODE: &str = "$node";
/// The name of a struct that is read as a pair: the fields that it lists, and then all others.
pub(super) const SPLIT: &str = "$split";

/// The options of a variant that is only named.
static NOTHING: LazyLock<Node> = LazyLock::new(Node::default);

thread_local! {
    /// Serde has no way to hand a visitor anything but plain data.
    pub(super) static OFFERED: RefCell<Option<Node>> = const { RefCell::new(None) };
}

/// Reads as much as is sound, and reports the rest.
pub(super) fn read<T: DeserializeOwned>(root: &Node, faults: &mut Faults) -> Option<T> {
    let mut left_out = Vec::new();
    loop {
        let misread = match T::deserialize(Reader { node: root, left_out: &left_out, part: Part::Whole }) {
            Ok(value) => return Some(value),
            Err(misread) => misread,
        };
        let node = misread.node.clone().unwrap_or_else(|| root.clone());
        if !misread.follows_from(&left_out) {
            faults.add(node.position(), misread.to_string());
        }
        if let Some(key) = &misread.key {
            faults.leave_out(key);
        }
        faults.leave_out_node(&node);
        if node.is(root) || left_out.iter().any(|earlier| earlier.is(&node)) {
            return None;
        }
        left_out.push(node);
    }
}

#[derive(Debug)]
pub(super) struct Misread {
    problem: Problem,
    /// The innermost node that was being read, and the key that it is under.
    node: Option<Node>,
    key: Option<String>,
}

#[derive(Debug)]
enum Problem {
    UnknownKey(String, Vec<&'static str>),
    UnknownChoice(String, &'static [&'static str]),
    Missing(&'static str),
    Wanted(String),
    Other(String),
    Reported,
}

impl Misread {
    fn at(mut self, node: &Node, key: Option<&Node>) -> Self {
        if self.node.is_none() {
            (self.node, self.key) = (Some(node.clone()), key.map(|key| key.text().to_owned()));
        }
        self
    }

    /// Whether an earlier fault is the cause, as when a required key was misspelt.
    fn follows_from(&self, left_out: &[Node]) -> bool {
        match (&self.problem, &self.node) {
            (Problem::Missing(field), Some(mapping)) => was_left_out(mapping, field, left_out),
            (problem, _) => matches!(problem, Problem::Reported),
        }
    }
}

impl From<Problem> for Misread {
    fn from(problem: Problem) -> Self {
        Self { problem, node: None, key: None }
    }
}

impl fmt::Display for Misread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.key.as_ref().map_or_else(|| "this entry".to_owned(), |key| format!("`{key}`"));
        match &self.problem {
            Problem::UnknownKey(key, known) => {
                write!(f, "unknown key `{key}`; {}", choices(key, known.iter().copied()))
            }
            Problem::UnknownChoice(given, known) => {
                let shown = self.node.as_ref().and_then(Node::scalar).map_or(given.as_str(), Scalar::shown);
                write!(f, "{subject}: `{shown}` is not a choice; {}", choices(given, known.iter().copied()))
            }
            Problem::Missing(field) => write!(f, "{subject} has no `{field}`; add one"),
            Problem::Wanted(wanted) => match self.node.as_ref().map(Node::shape) {
                Some(Shape::Scalar(found)) if found.is_null() => write!(f, "{subject} is empty; give it {wanted}"),
                Some(Shape::Scalar(found)) => write!(f, "{subject} must be {wanted}, not `{:.60}`", found.shown()),
                Some(Shape::List(_)) => write!(f, "{subject} must be {wanted}, not a list"),
                _ => write!(f, "{subject} must be {wanted}, not a mapping"),
            },
            Problem::Other(message) => write!(f, "{subject}: {message}"),
            Problem::Reported => write!(f, "{subject} could not be read"),
        }
    }
}

impl std::error::Error for Misread {}

impl de::Error for Misread {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Problem::Other(message.to_string()).into()
    }

    fn invalid_type(_: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        Problem::Wanted(wanted.to_string()).into()
    }

    fn invalid_value(found: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        let is_positive = matches!(found, Unexpected::Unsigned(1..));
        let wanted = match wanted.to_string() {
            nonzero if nonzero.starts_with("a nonzero") && is_positive => "a smaller number".to_owned(),
            nonzero if nonzero.starts_with("a nonzero") => "a whole number above 0".to_owned(),
            range if range.len() <= "usize".len() => format!("a whole number in the range of {range}"),
            wanted => wanted,
        };
        Problem::Wanted(wanted).into()
    }

    fn unknown_variant(given: &str, known: &'static [&'static str]) -> Self {
        Problem::UnknownChoice(given.to_owned(), known).into()
    }

    fn unknown_field(given: &str, known: &'static [&'static str]) -> Self {
        Problem::UnknownKey(given.to_owned(), known.to_vec()).into()
    }

    fn missing_field(field: &'static str) -> Self {
        Problem::Missing(field).into()
    }
}

/// Which keys of a mapping are being read.
#[derive(Clone, Copy)]
enum Part {
    Whole,
    Only(&'static [&'static str]),
    Except(&'static [&'static str]),
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    left_out: &'a [Node],
    part: Part,
}

impl<'a> Reader<'a> {
    fn of(self, node: &'a Node) -> Self {
        Self { node, part: Part::Whole, ..self }
    }

    fn keeps(self, node: &Node) -> bool {
        !self.left_out.iter().any(|other| other.is(node))
    }

    fn wanted(self, wanted: &str) -> Misread {
        if matches!(self.node.shape(), Shape::Faulty) { Problem::Reported } else { Problem::Wanted(wanted.into()) }
            .into()
    }

    fn scalar<T>(self, wanted: &str, parse: impl FnOnce(&'a Scalar) -> Option<T>) -> Result<T, Misread> {
        self.node.scalar().and_then(parse).ok_or_else(|| self.wanted(wanted))
    }

    /// A key with nothing after it counts as an empty mapping.
    fn entries(self) -> Result<Vec<&'a (Node, Node)>, Misread> {
        if !matches!(self.node.shape(), Shape::Mapping(_)) && !self.node.is_null() {
            return Err(self.wanted("a mapping of keys to values"));
        }
        let in_part = |key: &Node| match self.part {
            Part::Whole => true,
            Part::Only(fields) => fields.contains(&key.text()),
            Part::Except(fields) => !fields.contains(&key.text()),
        };
        let entries = self.node.entries().iter();
        Ok(entries.filter(|(key, value)| in_part(key) && self.keeps(key) && self.keeps(value)).collect())
    }

    fn visit_entries<'de, V: Visitor<'de>>(self, entries: Vec<&'a (Node, Node)>, to: V) -> Result<V::Value, Misread> {
        to.visit_map(Entries { reader: self, entries: entries.into_iter(), current: None })
    }
}

fn visit_scalar<'de, V: Visitor<'de>>(value: Value, visitor: V) -> Result<V::Value, Misread> {
    match value {
        Value::Bool(value) => visitor.visit_bool(value),
        Value::String(text) => visitor.visit_string(text),
        Value::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(whole), _) => visitor.visit_u64(whole),
            (_, Some(negative)) => visitor.visit_i64(negative),
            _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
        },
        _ => visitor.visit_unit(),
    }
}

macro_rules! forward {
    ($($method:ident)+ => $target:ident) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
            self.$target(visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Misread;

    forward!(deserialize_i8 deserialize_i16 deserialize_i32 => deserialize_i64);
    forward!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => deserialize_i64);
    forward!(deserialize_f32 => deserialize_f64);
    forward!(deserialize_char deserialize_string deserialize_identifier => deserialize_str);
    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple tuple_struct ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        match self.node.shape() {
            Shape::Scalar(scalar) => visit_scalar(scalar.untyped(), visitor),
            Shape::List(_) => self.deserialize_seq(visitor),
            Shape::Mapping(_) | Shape::Faulty => self.deserialize_map(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        visitor.visit_bool(self.scalar("`true` or `false`", Scalar::boolean)?)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        let is_huge = |scalar: &Scalar| scalar.number().and_then(|number| number.as_f64()) > Some(i64::MAX as f64);
        let wanted = match self.node.shape() {
            Shape::Scalar(scalar) if is_huge(scalar) => "a smaller number",
            _ => "a whole number",
        };
        let whole = self.scalar(wanted, |scalar| scalar.number().filter(|number| !number.is_f64()))?;
        visit_scalar(whole.into(), visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        let finite = |scalar: &Scalar| scalar.text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        visitor.visit_f64(self.scalar("a number", finite)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        let given = |scalar: &&Scalar| !scalar.is_null() || scalar.unexpanded.is_some();
        visitor.visit_str(&self.scalar("text", |scalar| Some(scalar).filter(given))?.text)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Misread> {
        if name == WANTS_NODE {
            OFFERED.set(Some(self.node.clone()));
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        let items = match self.node.shape() {
            Shape::List(items) => items.as_slice(),
            _ if self.node.is_null() => &[],
            _ => return Err(self.wanted("a list such as `[a, b]`")),
        };
        visitor.visit_seq(Items(items.iter().filter(|item| self.keeps(item)).map(|item| self.of(item))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Misread> {
        self.visit_entries(self.entries()?, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Misread> {
        if name == SPLIT {
            // The second part goes first: it meets the unknown keys, which may explain missing ones.
            let mut parts =
                Parts([Part::Except(fields), Part::Only(fields)].map(|part| Self { part, ..self }).into_iter());
            return visitor.visit_seq(&mut parts);
        }
        let entries = self.entries()?;
        if let Some((key, _)) = entries.iter().find(|(key, _)| !fields.contains(&key.text())) {
            let others = if let Part::Except(others) = self.part { others } else { &[] };
            return Err(Misread::from(Problem::UnknownKey(key.text().into(), [others, fields].concat())).at(key, None));
        }
        self.visit_entries(entries, visitor)
    }

    /// A variant is its name, or a mapping from its name to its options.
    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, names: &[&str], visitor: V) -> Result<V::Value, Misread> {
        let nothing = self.of(&NOTHING);
        match (self.node.shape(), self.node.entries()) {
            (Shape::Scalar(scalar), _) if !scalar.is_null() => {
                visitor.visit_enum(Variant { name: self.node, options: nothing })
            }
            // Whoever takes names that are not listed judges their options too.
            (_, [(name, _)]) if !names.contains(&name.text()) => visitor.visit_enum(Variant { name, options: nothing }),
            (_, [(_, options)]) if !self.keeps(options) => Err(Problem::Reported.into()),
            (_, [(name, options)]) => visitor.visit_enum(Variant { name, options: self.of(options) }),
            (_, [_, (second, _), ..]) => Err(de::Error::custom(format!(
                "one name is wanted here, but `{}` follows it; indent options further than their name",
                second.text()
            ))),
            _ => Err(self.wanted("a name")),
        }
    }
}

struct Items<I>(I);

impl<'de, 'a, I: Iterator<Item = Reader<'a>>> SeqAccess<'de> for Items<I> {
    type Error = Misread;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misread> {
        self.0.next().map(|item| seed.deserialize(item).map_err(|misread| misread.at(item.node, None))).transpose()
    }
}

/// Unlike the items of a list, these are one node, and whoever holds it places their errors.
struct Parts<'a>(std::array::IntoIter<Reader<'a>, 2>);

impl<'de> SeqAccess<'de> for Parts<'_> {
    type Error = Misread;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misread> {
        self.0.next().map(|part| seed.deserialize(part)).transpose()
    }
}

struct Entries<'a> {
    reader: Reader<'a>,
    entries: std::vec::IntoIter<&'a (Node, Node)>,
    current: Option<&'a (Node, Node)>,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Misread;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Misread> {
        self.current = self.entries.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        seed.deserialize(self.reader.of(key)).map(Some).map_err(|misread| misread.at(key, None))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Misread> {
        let (key, value) = self.current.ok_or(Problem::Reported)?;
        seed.deserialize(self.reader.of(value)).map_err(|misread| misread.at(value, Some(key)))
    }
}

struct Variant<'a> {
    name: &'a Node,
    options: Reader<'a>,
}

impl Variant<'_> {
    fn placed<T>(&self, result: Result<T, Misread>) -> Result<T, Misread> {
        let at = if self.options.node.is(&NOTHING) { self.name } else { self.options.node };
        result.map_err(|misread| misread.at(at, Some(self.name)))
    }
}

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Misread;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Misread> {
        Ok((seed.deserialize(IntoDeserializer::<Misread>::into_deserializer(self.name.text()))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Misread;

    fn unit_variant(self) -> Result<(), Misread> {
        self.placed(self.options.deserialize_struct("", &[], de::IgnoredAny).map(drop))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Misread> {
        self.placed(seed.deserialize(self.options))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Misread> {
        self.placed(self.options.deserialize_seq(visitor))
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], to: V) -> Result<V::Value, Misread> {
        self.placed(self.options.deserialize_struct("", fields, to))
    }
}
