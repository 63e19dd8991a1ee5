//! The schema of an answer, for providers that hold a model to one. They take only closed objects, and few keywords.

use serde::Serialize;
use serde_json::{Value, json};

use super::{has_type, remark, visit};
use crate::base::{Object, target_of};

/// What one provider can hold a reply to, beside the keywords that give a schema its [shape](SHAPE).
struct Rules {
    keywords: &'static [&'static str],
    formats: &'static [&'static str],
    allows_optional: bool,
    allows_recursion: bool,
}

const ANTHROPIC: Rules = Rules {
    keywords: &[],
    formats: &["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"],
    allows_optional: true,
    allows_recursion: false,
};
const MOST_OPTIONAL: usize = 24;
const MOST_UNIONS: usize = 16;

const OPENAI: Rules = Rules {
    keywords: &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"],
    formats: &["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"],
    allows_optional: false,
    allows_recursion: true,
};

const SHAPE: [&str; 13] = [
    "type",
    "title",
    "description",
    "enum",
    "const",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "anyOf",
    "$ref",
    "$defs",
    "definitions",
];

/// Leaving one of these out would change which fields an answer has.
const BEYOND_REACH: [&str; 7] =
    ["allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas", "$dynamicRef"];

/// A response format for either of OpenAI's APIs.
#[derive(Serialize)]
pub(in crate::model) struct OpenaiFormat {
    name: &'static str,
    schema: Value,
    strict: bool,
}

impl OpenaiFormat {
    /// Strict mode is asked for only where it rules out no right answer.
    pub fn new(original: &Value) -> Self {
        let closed = OPENAI.close(original).filter(|closed| closed["type"] == "object" && closed["anyOf"].is_null());
        Self { name: "response", strict: closed.is_some(), schema: closed.unwrap_or_else(|| original.clone()) }
    }
}

/// `None` if Anthropic would refuse the schema, or could hold a reply to it only by ruling out right answers.
pub(in crate::model) fn for_anthropic(original: &Value) -> Option<Value> {
    let (mut schema, mut optional, mut unions) = (ANTHROPIC.close(original)?, 0, 0);
    visit(&mut schema, &mut |node| {
        optional += optional_properties(node);
        unions += usize::from(node.contains_key("anyOf") || node.get("type").is_some_and(Value::is_array));
    });
    (optional <= MOST_OPTIONAL && unions <= MOST_UNIONS).then_some(schema)
}

pub(in crate::model) fn for_gemini(original: &Value) -> Value {
    let mut schema = original.clone();
    visit(&mut schema, &mut |node| {
        node.shift_remove("$schema");
        if let Some(only) = node.shift_remove("const") {
            node.insert("enum".into(), json!([only]));
        }
    });
    schema
}

impl Rules {
    fn close(&self, original: &Value) -> Option<Value> {
        let (mut schema, mut fits) = (original.clone(), self.allows_recursion || !is_recursive(original));
        visit(&mut schema, &mut |node| {
            fits &= self.can_close(node, original);
            self.close_node(node);
        });
        fits.then_some(schema)
    }

    fn can_close(&self, node: &Object, root: &Value) -> bool {
        let has = |keyword: &&str| node.contains_key(*keyword);
        let is_typed = ["type", "enum", "const", "anyOf", "oneOf", "$ref"].iter().any(has);
        let has_typed_items = !has_type(node, "array") || node.get("items").is_some_and(Value::is_object);
        let refers_well = node.get("$ref").is_none_or(|to| names_a_definition(to) && target_of(to, root).is_some());
        let has_two_unions = ["anyOf", "oneOf"].iter().all(has);
        is_typed
            && has_typed_items
            && refers_well
            && !has_two_unions
            && !BEYOND_REACH.iter().any(has)
            && (!has_type(node, "object") || self.can_close_object(node))
    }

    /// A map that was closed could only be empty.
    fn can_close_object(&self, node: &Object) -> bool {
        let properties = node.get("properties").and_then(Value::as_object).filter(|all| !all.is_empty());
        let is_map = node.get("additionalProperties").map_or(properties.is_none(), |others| *others != false);
        let is_declared =
            |name: &Value| properties.zip(name.as_str()).is_some_and(|(all, name)| all.contains_key(name));
        !is_map
            && properties.into_iter().flatten().all(|(_, property)| property.is_object())
            && required(node).iter().all(is_declared)
            && (self.allows_optional || optional_properties(node) == 0)
    }

    /// Limits that the provider does not know are moved into the description, where the model may heed them.
    fn close_node(&self, node: &mut Object) {
        if node.contains_key("$ref") {
            node.retain(|keyword, _| ["$ref", "$defs", "definitions"].contains(&&**keyword));
        }
        if has_type(node, "object") {
            node.entry("properties").or_insert_with(|| json!({}));
            node.insert("additionalProperties".into(), false.into());
        }
        if let Some(branches) = node.shift_remove("oneOf") {
            node.insert("anyOf".into(), branches);
        }
        let mut limits = Vec::new();
        node.retain(|keyword, value| {
            let is_format = keyword == "format" && self.formats.iter().any(|format| value == format);
            let is_known = is_format || SHAPE.iter().chain(self.keywords).any(|known| known == keyword);
            if !is_known && !keyword.starts_with('$') {
                limits.push(format!("{keyword}: {value}"));
            }
            is_known
        });
        if !limits.is_empty() {
            remark(node, &limits.join(", "));
        }
    }
}

fn required(node: &Object) -> &[Value] {
    node.get("required").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn optional_properties(node: &Object) -> usize {
    let declared = node.get("properties").and_then(Value::as_object).map_or(0, Object::len);
    declared.saturating_sub(required(node).len())
}

fn names_a_definition(reference: &Value) -> bool {
    let parts: Vec<_> = reference.as_str().unwrap_or_default().split('/').collect();
    matches!(parts[..], ["#"] | ["#", "$defs" | "definitions", _])
}

/// Whether some `$ref` leads back to itself.
fn is_recursive(root: &Value) -> bool {
    let references_in = |schema: &Value| {
        let mut found = Vec::new();
        visit(&mut schema.clone(), &mut |node| found.extend(node.get("$ref").cloned()));
        found
    };
    let mut open: Vec<_> =
        references_in(root).into_iter().filter_map(|to| Some((references_in(target_of(&to, root)?), to))).collect();
    // References that lead to no open one are settled, until only those in a cycle or above one are left.
    while let Some(settled) = open.iter().position(|(next, _)| open.iter().all(|(_, to)| !next.contains(to))) {
        open.swap_remove(settled);
    }
    !open.is_empty()
}
