//! The key-value store.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Limit, Minutes, Time};
use crate::{
    base::{Object, compare},
    domain,
};

/// A JSON object that all of a user's threads share.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Item<'a> {
    namespace: &'a [String],
    key: &'a str,
    value: &'a Object,
    created_at: Time,
    updated_at: Time,
    /// There is no semantic search, so always null.
    score: (),
}

impl<'a> From<&'a domain::Item> for Item<'a> {
    fn from(item: &'a domain::Item) -> Self {
        Self {
            namespace: &item.key.namespace,
            key: &item.key.key,
            value: &item.value,
            created_at: Time(item.created_at),
            updated_at: Time(item.updated_at),
            score: (),
        }
    }
}

/// One part of a namespace: not empty, and without a dot.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, extend("pattern" = "^[^.\\x00]+$"))]
pub(crate) struct Label(pub String);

impl TryFrom<String> for Label {
    type Error = String;

    fn try_from(label: String) -> Result<Self, String> {
        if label.is_empty() || label.contains(['.', '\0']) {
            return Err(format!("a namespace label may not be empty or hold a dot or a NUL, as {label:?} does"));
        }
        Ok(Self(label))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct ItemPut {
    pub namespace: Vec<Label>,
    /// With its namespace, it must fit in 2,000 bytes.
    pub key: String,
    /// Replaces the old value.
    pub value: Object,
    /// Delete it after this many minutes.
    pub ttl: Option<Minutes>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct ItemDelete {
    pub namespace: Vec<Label>,
    pub key: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ItemSearch {
    /// Whole labels that the namespace starts with.
    pub namespace_prefix: Vec<Label>,
    pub filter: Filter,
    pub limit: Limit,
    pub offset: u32,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Items<'a> {
    pub items: Vec<Item<'a>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct NamespaceSearch {
    /// The label `*` matches any.
    pub prefix: Vec<Label>,
    pub suffix: Vec<Label>,
    /// Cuts namespaces to this many labels.
    pub max_depth: Option<u32>,
    pub limit: Limit<100>,
    pub offset: u32,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Namespaces<'a> {
    pub namespaces: &'a [Vec<String>],
}

/// For each field of the value, what it must equal, or comparisons such as `{"$gt": 1}`. The
/// operators are `$eq`, `$ne`, `$gt`, `$gte`, `$lt` and `$lte`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Object")]
pub(crate) struct Filter(#[schemars(with = "Object")] Vec<(String, Vec<Condition>)>);

type Test = fn(Option<Ordering>) -> bool;

#[derive(Debug)]
enum Condition {
    /// On the value at hand, with its operand.
    Compare(Test, Value),
    /// On one of its fields.
    Field(String, Vec<Condition>),
}

impl TryFrom<Object> for Filter {
    type Error = String;

    fn try_from(fields: Object) -> Result<Self, String> {
        let fields = fields.into_iter().map(|(name, operand)| Ok((name, Condition::all_in(operand)?)));
        fields.collect::<Result<_, _>>().map(Self)
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, value: &Object) -> bool {
        self.0.iter().all(|(name, conditions)| Condition::all_hold(conditions, value.get(name).unwrap_or(&Value::Null)))
    }
}

impl Condition {
    const EQUAL: Test = |order| order == Some(Ordering::Equal);

    fn all_in(operand: Value) -> Result<Vec<Self>, String> {
        match operand {
            Value::Object(nested) if !nested.is_empty() => nested.into_iter().map(Self::named).collect(),
            operand => Ok(vec![Self::Compare(Self::EQUAL, operand)]),
        }
    }

    fn named((name, operand): (String, Value)) -> Result<Self, String> {
        let accepts: Test = match name.as_str() {
            field if !field.starts_with('$') => return Ok(Self::Field(name, Self::all_in(operand)?)),
            "$eq" => Self::EQUAL,
            "$ne" => |order| !Self::EQUAL(order),
            "$gt" => |order| order.is_some_and(Ordering::is_gt),
            "$gte" => |order| order.is_some_and(Ordering::is_ge),
            "$lt" => |order| order.is_some_and(Ordering::is_lt),
            "$lte" => |order| order.is_some_and(Ordering::is_le),
            _ => return Err(format!("unknown operator `{name}`; use $eq, $ne, $gt, $gte, $lt or $lte")),
        };
        Ok(Self::Compare(accepts, operand))
    }

    fn all_hold(conditions: &[Self], value: &Value) -> bool {
        conditions.iter().all(|condition| match condition {
            Self::Compare(accepts, operand) => accepts(compare(value, operand)),
            Self::Field(name, conditions) => Self::all_hold(conditions, &value[name]),
        })
    }
}
