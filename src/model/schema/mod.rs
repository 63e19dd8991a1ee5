//! Fits JSON Schemas to what providers accept. Arguments and answers are still checked against the original.

mod names;
mod nesting;
mod parameters;
mod response;

pub(super) use names::PlainNames;
pub(crate) use nesting::set_property;
pub(super) use parameters::portable;
pub(super) use response::{OpenaiFormat, for_anthropic, for_gemini};
use serde_json::Value;

use crate::base::Object;

const COMBINATORS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
/// The keywords that hold schemas by name, and those that hold a list of them.
const NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
const LISTED_SCHEMAS: [&str; 4] = ["anyOf", "oneOf", "allOf", "prefixItems"];

/// Calls `change` on a schema, and then on each schema inside it.
fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Object)) {
    let Some(node) = schema.as_object_mut() else { return };
    change(node);
    for (keyword, value) in node {
        match (&**keyword, value) {
            (keyword, Value::Object(named)) if NAMED_SCHEMAS.contains(&keyword) => {
                named.values_mut().for_each(|schema| visit(schema, change));
            }
            (keyword, Value::Array(listed)) if LISTED_SCHEMAS.contains(&keyword) => {
                listed.iter_mut().for_each(|schema| visit(schema, change));
            }
            ("items" | "additionalProperties" | "propertyNames" | "contains", schema)
            | ("not" | "if" | "then" | "else", schema) => visit(schema, change),
            _ => {}
        }
    }
}

/// Whether a schema's `type` is this one, or a list that has it.
fn has_type(node: &Object, wanted: &str) -> bool {
    match node.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|kind| kind == wanted),
        kind => kind.is_some_and(|kind| kind == wanted),
    }
}

/// Adds a remark to a schema's description, for a rule that the provider must not see as one.
fn remark(node: &mut Object, remark: &str) {
    let described = node.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{described} ({remark})");
    node.insert("description".into(), description.trim_start().into());
}
