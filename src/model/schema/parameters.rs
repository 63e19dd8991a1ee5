//! A tool's parameters, in the form that every API takes. One schema that a provider refuses fails the whole request.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::{COMBINATORS, LISTED_SCHEMAS, NAMED_SCHEMAS, has_type, remark, visit};
use crate::base::{Object, target_of};

/// A schema that is already portable comes out the same.
pub(in crate::model) fn portable(original: &Value) -> Value {
    let mut schema = Value::from(as_plain_object(original));
    visit(&mut schema, &mut |node| {
        node.retain(|keyword, value| is_well_formed(keyword, value));
        mend_type(node);
        mend_bounds(node);
        mend_items(node);
        mend_subschemas(node);
        mend_required(node);
        mend_pattern(node);
    });
    drop_dangling_references(&mut schema);
    schema
}

/// Some never had a target, and others have lost theirs to the mending.
fn drop_dangling_references(schema: &mut Value) {
    let mut dangling = HashSet::new();
    visit(schema, &mut |node| dangling.extend(node.get("$ref").cloned()));
    dangling.retain(|reference| target_of(reference, schema).is_none());
    visit(schema, &mut |node| node.retain(|keyword, value| keyword != "$ref" || !dangling.contains(value)));
}

/// The root must be an object with properties, and no more. Alternatives there are merged.
fn as_plain_object(schema: &Value) -> Object {
    let resolved = |node| resolve(node, schema);
    let mut root = schema.as_object().cloned().unwrap_or_default();
    if let Some(target) = root.shift_remove("$ref").and_then(|to| target_of(&to, schema)?.as_object()) {
        root.extend(target.clone());
    }
    let branches = COMBINATORS.iter().filter_map(|keyword| resolved(schema)[keyword].as_array()).flatten();
    // Branches may all refer to one large definition.
    let mut seen = HashSet::new();
    let branches = branches.map(resolved).filter(|branch| seen.insert(std::ptr::from_ref(*branch)));
    let mut variants: IndexMap<&String, IndexSet<&Value>> = IndexMap::new();
    let declared = root.get("properties").into_iter().chain(branches.map(|branch| &branch["properties"]));
    for (name, property) in declared.filter_map(Value::as_object).flatten() {
        variants.entry(name).or_default().insert(property);
    }
    let merged = variants.into_iter().map(|(name, variants)| match variants.len() {
        1 => (name.clone(), variants[0].clone()),
        _ => (name.clone(), json!({ "anyOf": variants })),
    });
    let properties: Object = merged.collect();
    root.retain(|keyword, _| !COMBINATORS.contains(&&**keyword) && !["enum", "const", "not"].contains(&&**keyword));
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), properties.into());
    root
}

fn resolve<'a>(node: &'a Value, root: &'a Value) -> &'a Value {
    target_of(&node["$ref"], root).unwrap_or(node)
}

/// Whether a keyword has a value of the kind that some draft of JSON Schema gives it.
fn is_well_formed(keyword: &str, value: &Value) -> bool {
    match keyword {
        "$schema" | "$id" | "id" => false,
        "$ref" | "title" | "description" | "format" | "pattern" => value.is_string(),
        "properties" | "patternProperties" | "$defs" | "definitions" => value.is_object(),
        "enum" | "anyOf" | "oneOf" | "allOf" | "prefixItems" => value.as_array().is_some_and(|all| !all.is_empty()),
        "required" => value.as_array().is_some_and(|names| names.iter().all(Value::is_string)),
        "examples" => value.is_array(),
        "minimum" | "maximum" => value.is_number(),
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number() || value.is_boolean(),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => value.is_u64(),
        "uniqueItems" | "deprecated" | "readOnly" | "writeOnly" => value.is_boolean(),
        "additionalProperties" | "propertyNames" | "contains" | "not" | "if" | "then" | "else" => {
            value.is_object() || value.is_boolean()
        }
        "type" | "items" | "const" | "default" => true,
        // Nothing mends the rarer keywords, so each must be valid as it stands.
        _ => jsonschema::draft202012::meta::is_valid(&json!({ keyword: value })),
    }
}

/// Servers use their own language's names for types.
fn mend_type(node: &mut Object) {
    let standard = |kind: &Value| match &*kind.as_str()?.to_lowercase() {
        "string" | "str" | "text" => Some("string"),
        "integer" | "int" | "long" => Some("integer"),
        "number" | "float" | "double" => Some("number"),
        "boolean" | "bool" => Some("boolean"),
        "array" | "list" | "tuple" => Some("array"),
        "object" | "dict" | "map" => Some("object"),
        "null" | "none" => Some("null"),
        _ => None,
    };
    let mended = match node.get("type") {
        None => return,
        Some(Value::Array(kinds)) if !kinds.is_empty() => {
            kinds.iter().map(standard).collect::<Option<IndexSet<_>>>().map(Value::from_iter)
        }
        Some(kind) => standard(kind).map(Value::from),
    };
    match mended {
        Some(kind) => node.insert("type".into(), kind),
        None => node.shift_remove("type"),
    };
}

/// Draft 4 marks a bound as exclusive with a flag beside it.
fn mend_bounds(node: &mut Object) {
    for (exclusive, inclusive) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        let Some(is_exclusive) = node.get(exclusive).and_then(Value::as_bool) else { continue };
        node.shift_remove(exclusive);
        if is_exclusive && let Some(bound) = node.shift_remove(inclusive) {
            node.insert(exclusive.into(), bound);
        }
    }
}

/// Older drafts give a tuple as a list in `items`. OpenAI wants `items` in every array.
fn mend_items(node: &mut Object) {
    if let Some(tuple) = node.get("items").filter(|items| items.get(0).is_some()).cloned() {
        node.insert("prefixItems".into(), tuple);
        node.shift_remove("additionalItems");
    }
    if has_type(node, "array") || node.contains_key("items") {
        make_schema(node.entry("items").or_insert(Value::Null));
    }
}

fn mend_subschemas(node: &mut Object) {
    for (keyword, value) in node {
        match value {
            Value::Object(named) if NAMED_SCHEMAS.contains(&&**keyword) => named.values_mut().for_each(make_schema),
            Value::Array(listed) if LISTED_SCHEMAS.contains(&&**keyword) => listed.iter_mut().for_each(make_schema),
            _ => {}
        }
    }
}

/// Draft 3 has `required: true` on the property itself.
fn mend_required(node: &mut Object) {
    let properties = node.get("properties").and_then(Value::as_object).into_iter().flatten();
    let marked = properties.filter(|(_, property)| property["required"] == true);
    let marked: Vec<_> = marked.map(|(name, _)| Value::from(&**name)).collect();
    let listed = node.get("required").and_then(Value::as_array).into_iter().flatten();
    let required: IndexSet<_> = listed.cloned().chain(marked).collect();
    if !required.is_empty() {
        node.insert("required".into(), required.into_iter().collect());
    }
}

/// Puts a schema where there is none, or only the name of a type.
fn make_schema(value: &mut Value) {
    match value {
        Value::Object(_) => {}
        Value::String(kind) => *value = json!({ "type": kind }),
        _ => *value = json!({}),
    }
}

/// Providers compile patterns with engines of their own, so only the common syntax goes as one.
fn mend_pattern(node: &mut Object) {
    let is_common = |pattern: &str| {
        let has_extension = [r"\p{", r"\P{", "(?<"].iter().any(|syntax| pattern.contains(syntax));
        !has_extension && regex_automata::util::syntax::parse(pattern).is_ok()
    };
    if node.get("pattern").and_then(Value::as_str).is_some_and(|pattern| !is_common(pattern))
        && let Some(pattern) = node.shift_remove("pattern")
    {
        remark(node, &format!("pattern: {pattern}"));
    }
}
