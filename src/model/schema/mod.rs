//! Fits JSON Schemas to what providers accept. Arguments and answers are still checked against the original.

mod names;
mod parameters;
mod response;

pub(super) use names::PlainNames;
pub(super) use parameters::portable;
pub(super) use response::{OpenaiFormat, for_anthropic, for_gemini};
use serde_json::Value;

use crate::base::Object;

const COMBINATORS: [&str; 3] = ["oneOf", "anyOf", "allOf"];

/// Calls `change` on a schema, and then on each schema inside it.
fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Object)) {
    let Some(node) = schema.as_object_mut() else { return };
    change(node);
    for (keyword, value) in node {
        match (&**keyword, value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|schema| visit(schema, change));
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(listed)) => {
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

/// What a `$ref` within the same document points to.
fn target_of<'a>(reference: &Value, root: &'a Value) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(reference.as_str()?.strip_prefix('#')?).decode_utf8_lossy();
    root.pointer(&pointer)
}
