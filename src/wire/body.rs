//! How a request body is read, and the small types that many bodies share.

use std::{borrow::Cow, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{base::Timestamp, domain::ErrorCode};

/// Reads a request's JSON. No body at all is an empty object.
pub(crate) fn parse_json(body: &[u8]) -> Result<Value, String> {
    if body.trim_ascii().is_empty() {
        return Ok(Value::Object(Default::default()));
    }
    serde_json::from_slice(body).map_err(|fault| format!("the body is not valid JSON: {fault}"))
}

/// Reads a request from a JSON object, in which null means absent. The error names the field.
pub(crate) fn read<T: DeserializeOwned>(request: Value) -> Result<T, String> {
    let Value::Object(mut fields) = request else { return Err("expected a JSON object".to_owned()) };
    fields.retain(|_, value| !value.is_null());
    read_from(Value::Object(fields))
}

/// Deserializes, with an error that names the field.
pub(crate) fn read_from<'de, T: Deserialize<'de>>(source: impl Deserializer<'de>) -> Result<T, String> {
    serde_path_to_error::deserialize(source).map_err(|fault| match fault.path().iter().next() {
        Some(_) => format!("`{}`: {}", fault.path(), fault.inner()),
        None => fault.inner().to_string(),
    })
}

/// The same for requests that differ only in the order of their keys.
pub(crate) fn digest(mut request: Value) -> String {
    request.sort_all_objects();
    BASE64_STANDARD_NO_PAD.encode(Sha256::digest(request.to_string()))
}

/// A moment in RFC 3339.
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub(crate) struct Time(#[schemars(with = "String")] pub Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(D::Error::custom)
    }
}

/// Written as the text that it displays as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(inline, bound = "")]
pub(crate) struct Text<T>(#[schemars(with = "String")] pub T);

impl<T: std::fmt::Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&self.0)
    }
}

impl<'de, T: std::str::FromStr<Err: std::fmt::Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(D::Error::custom)
    }
}

/// Always `{}`.
#[derive(Debug, Clone, Copy, Default, Serialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Empty {}

/// Why a request was refused.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Problem {
    /// What is wrong, in words for a person.
    pub detail: String,
    pub code: ErrorCode,
}

/// A list, of which a single item may also come by itself.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(input)? {
            Value::Array(items) => items,
            one => vec![one],
        };
        items.into_iter().map(T::deserialize).collect::<Result<_, _>>().map(Self).map_err(D::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()] })
    }
}

/// How many results a page may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Limit<const DEFAULT: u32 = 10>(#[schemars(range(min = 1, max = 1000))] pub u32);

impl<const DEFAULT: u32> Default for Limit<DEFAULT> {
    fn default() -> Self {
        Self(DEFAULT)
    }
}

impl<'de, const DEFAULT: u32> Deserialize<'de> for Limit<DEFAULT> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match u32::deserialize(input)? {
            limit @ 1..=1000 => Ok(Self(limit)),
            other => Err(D::Error::custom(format!("must be from 1 to 1000, not {other}"))),
        }
    }
}

/// A span of time, as a number of units of this many seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, JsonSchema)]
#[schemars(inline, extend("minimum" = 0))]
pub(crate) struct Span<const UNIT: u32>(#[schemars(with = "f64")] pub Duration);

pub(crate) type Seconds = Span<1>;
pub(crate) type Minutes = Span<60>;

impl<'de, const UNIT: u32> Deserialize<'de> for Span<UNIT> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        const CENTURY: Duration = Duration::from_hours(100 * 366 * 24);
        let span = Duration::try_from_secs_f64(f64::deserialize(input)? * f64::from(UNIT)).ok();
        span.filter(|span| *span <= CENTURY).map(Self).ok_or_else(|| D::Error::custom("must be from 0 to 100 years"))
    }
}

/// What to do when the id is taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IfExists {
    /// Answer 409.
    #[default]
    Raise,
    /// Answer with the one that exists, unchanged.
    DoNothing,
}
