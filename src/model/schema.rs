//! Fits JSON Schemas to what providers accept. Answers are still checked against the original.

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::ToolSpec;
use crate::base::Object;

const COMBINATORS: [&str; 3] = ["oneOf", "anyOf", "allOf"];

/// A tool's parameters: nearly always the bytes that were serialized when it was compiled.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Parameters<'a> {
    AsGiven(&'a RawValue),
    Fitted(Object),
}

impl<'a> Parameters<'a> {
    /// One tool whose root is not a plain object would fail the whole request.
    pub fn of(tool: &'a ToolSpec) -> Self {
        let schema = tool.parameters();
        let is_plain = COMBINATORS.iter().chain(&["$schema"]).all(|keyword| schema.get(keyword).is_none());
        if is_plain && schema["type"] == "object" && schema["properties"].is_object() {
            return Self::AsGiven(tool.parameters_json());
        }
        let mut root = schema.as_object().cloned().unwrap_or_default();
        root.shift_remove("$schema");
        let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
        for branches in COMBINATORS.map(|keyword| root.shift_remove(keyword)).iter().flatten() {
            for branch in branches.as_array().into_iter().flatten() {
                let target = branch["$ref"].as_str().and_then(|to| schema.pointer(to.strip_prefix('#')?));
                for (name, property) in target.unwrap_or(branch)["properties"].as_object().into_iter().flatten() {
                    let known = properties.entry(name).or_insert_with(|| property.clone());
                    if known != property {
                        *known = json!({ "anyOf": [known, property] });
                    }
                }
            }
        }
        root.insert("type".into(), "object".into());
        root.insert("properties".into(), properties.into());
        Self::Fitted(root)
    }
}

/// A response format for either of OpenAI's APIs.
#[derive(Serialize)]
pub(super) struct OpenaiFormat {
    name: &'static str,
    schema: Value,
    strict: bool,
}

impl OpenaiFormat {
    /// Strict mode makes every property required, so it is asked for only where that changes nothing.
    pub fn new(original: &Value) -> Self {
        let (mut schema, mut strict) = (original.clone(), original["type"] == "object");
        visit(&mut schema, &mut |node| {
            strict &= ["oneOf", "allOf", "not", "if"].iter().all(|keyword| !node.contains_key(*keyword));
            if is_object(node) {
                let required = node.get("required").and_then(Value::as_array).map_or(0, Vec::len);
                strict &= node.get("properties").and_then(Value::as_object).is_some_and(|all| all.len() == required);
                strict &= *node.entry("additionalProperties").or_insert(false.into()) == false;
            }
        });
        Self { name: "response", schema: if strict { schema } else { original.clone() }, strict }
    }
}

/// Anthropic wants closed objects, and refuses limits, which are moved into the description.
pub(super) fn for_anthropic(original: &Value) -> Value {
    const LIMITS: [&str; 10] = [
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minLength",
        "maxLength",
        "minItems",
        "maxItems",
        "uniqueItems",
    ];
    let mut schema = original.clone();
    visit(&mut schema, &mut |node| {
        if is_object(node) {
            node.insert("additionalProperties".into(), false.into());
        }
        if let Some(branches) = node.shift_remove("oneOf") {
            node.insert("anyOf".into(), branches);
        }
        let limits: Vec<_> =
            LIMITS.iter().filter_map(|&key| Some(format!("{key}: {}", node.shift_remove(key)?))).collect();
        if !limits.is_empty() {
            let described = node.get("description").and_then(Value::as_str).unwrap_or_default();
            let description = format!("{described} ({})", limits.join(", "));
            node.insert("description".into(), description.trim_start().into());
        }
    });
    schema
}

pub(super) fn for_gemini(original: &Value) -> Value {
    let mut schema = original.clone();
    visit(&mut schema, &mut |node| {
        if let Some(only) = node.shift_remove("const") {
            node.insert("enum".into(), json!([only]));
        }
    });
    schema
}

fn is_object(node: &Object) -> bool {
    node.get("type").is_some_and(|kind| kind == "object") || node.contains_key("properties")
}

/// Calls `change` on a schema and on each schema inside it, and drops `$schema`.
fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Object)) {
    let Some(node) = schema.as_object_mut() else { return };
    node.shift_remove("$schema");
    change(node);
    for (keyword, value) in node {
        match (&**keyword, value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|schema| visit(schema, change));
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems", Value::Array(listed)) => {
                listed.iter_mut().for_each(|schema| visit(schema, change));
            }
            ("items" | "additionalProperties", schema) => visit(schema, change),
            _ => {}
        }
    }
}
