//! Shapes of setting that serde's own attributes could only read by losing positions.

use std::{borrow::Cow, cell::Cell, fmt, marker::PhantomData, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor},
};

use super::{
    Node, Position,
    node::Shape,
    reader::{OFFERED, SPLIT, WANTS_NODE},
};

/// A setting, with the place where it was written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Located<T> {
    pub value: T,
    pub node: Node,
}

impl<T> Located<T> {
    pub fn position(&self) -> &Position {
        self.node.position()
    }

    /// Another value, for which faults point to the same place.
    pub fn with<U>(&self, value: U) -> Located<U> {
        Located { value, node: self.node.clone() }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: fmt::Display> fmt::Display for Located<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl<T: Serialize> Serialize for Located<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(out)
    }
}

/// A setting that is either a mapping or, for short, something simpler.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(untagged, inline)]
pub(crate) enum Either<S, M> {
    Short(S),
    Mapping(M),
}

/// A setting that is one simple value, or a list of fuller ones.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(untagged, inline)]
pub(crate) enum OneOrList<S, T> {
    One(S),
    List(Vec<T>),
}

impl<T> OneOrList<T, T> {
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::List(list) => list,
        }
    }
}

/// Reads a value with a look at its node.
trait FromNode<'de>: Sized {
    fn from_node<D: Deserializer<'de>>(node: Node, input: D) -> Result<Self, D::Error>;
}

impl<'de, T: Deserialize<'de>> FromNode<'de> for Located<T> {
    fn from_node<D: Deserializer<'de>>(node: Node, input: D) -> Result<Self, D::Error> {
        Ok(Self { value: T::deserialize(input)?, node })
    }
}

impl<'de, S: Deserialize<'de>, M: Deserialize<'de>> FromNode<'de> for Either<S, M> {
    fn from_node<D: Deserializer<'de>>(node: Node, input: D) -> Result<Self, D::Error> {
        match node.shape() {
            Shape::Mapping(_) => M::deserialize(input).map(Self::Mapping),
            _ => S::deserialize(input).map(Self::Short),
        }
    }
}

impl<'de, S: Deserialize<'de>, T: Deserialize<'de>> FromNode<'de> for OneOrList<S, T> {
    fn from_node<D: Deserializer<'de>>(node: Node, input: D) -> Result<Self, D::Error> {
        match node.shape() {
            Shape::List(_) => Vec::deserialize(input).map(Self::List),
            _ => S::deserialize(input).map(Self::One),
        }
    }
}

struct WithNode<T>(PhantomData<T>);

impl<'de, T: FromNode<'de>> Visitor<'de> for WithNode<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a setting")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, input: D) -> Result<T, D::Error> {
        T::from_node(OFFERED.take().unwrap_or_default(), input)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_newtype_struct(WANTS_NODE, WithNode(PhantomData))
    }
}

impl<'de, S: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Either<S, M> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_newtype_struct(WANTS_NODE, WithNode(PhantomData))
    }
}

impl<'de, S: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for OneOrList<S, T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_newtype_struct(WANTS_NODE, WithNode(PhantomData))
    }
}

/// One mapping that holds the fields of two structs.
#[derive(Debug, Clone, Default, JsonSchema)]
// Not inline, since subagents have subagents.
#[schemars(rename = "{A}", description = "", deny_unknown_fields)]
pub(crate) struct Joined<A, B> {
    #[schemars(flatten)]
    pub own: A,
    #[schemars(flatten)]
    pub rest: B,
}

impl<'de, A: DeserializeOwned, B: Deserialize<'de>> Deserialize<'de> for Joined<A, B> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Halves<A, B>(PhantomData<(A, B)>);

        impl<'de, A: Deserialize<'de>, B: Deserialize<'de>> Visitor<'de> for Halves<A, B> {
            type Value = Joined<A, B>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a mapping")
            }

            fn visit_seq<S: SeqAccess<'de>>(self, mut halves: S) -> Result<Self::Value, S::Error> {
                match (halves.next_element()?, halves.next_element()?) {
                    (Some(rest), Some(own)) => Ok(Joined { own, rest }),
                    _ => Err(de::Error::invalid_length(0, &self)),
                }
            }
        }

        input.deserialize_struct(SPLIT, names_in::<A>(), Halves(PhantomData))
    }
}

/// A mapping whose keys keep their positions. In a folder of files, a profile's key may come twice.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(inline, with = "std::collections::BTreeMap<String, T>")]
pub(crate) struct Named<T>(Vec<(Located<String>, Located<T>)>);

impl<T> Named<T> {
    pub fn get(&self, name: &str) -> Option<&Located<T>> {
        self.iter().find(|(key, _)| key.value == name).map(|(_, value)| value)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Located<T>> {
        self.iter().filter(move |(key, _)| key.value == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Located<String>, &Located<T>)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Pairs<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Pairs<T> {
            type Value = Named<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a mapping")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Named<T>, M::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Named)
            }
        }

        input.deserialize_map(Pairs(PhantomData))
    }
}

/// The names of a struct's fields or an enum's variants, as serde knows them.
pub(crate) fn names_in<T: DeserializeOwned>() -> &'static [&'static str] {
    type Names = &'static [&'static str];

    struct Probe<'a>(&'a Cell<Names>);

    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only the names were wanted"))
        }

        fn deserialize_struct<V: Visitor<'de>>(self, _: &str, names: Names, to: V) -> Result<V::Value, Self::Error> {
            self.0.set(names);
            self.deserialize_any(to)
        }

        fn deserialize_enum<V: Visitor<'de>>(
            self,
            name: &'static str,
            names: Names,
            to: V,
        ) -> Result<V::Value, Self::Error> {
            self.deserialize_struct(name, names, to)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map identifier ignored_any
        }
    }

    let names = Cell::new(&[][..]);
    let _always_an_error = T::deserialize(Probe(&names));
    names.get()
}
