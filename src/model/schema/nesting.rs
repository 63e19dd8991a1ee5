//! Putting one schema inside another.

use serde_json::Value;

use super::visit;

const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Makes a schema a property of an object's schema. References start from the root, so they are mended to lead where they did.
pub(crate) fn set_property(outer: &mut Value, name: &str, schema: &Value) {
    let mut schema = schema.clone();
    // With an id it is the root of its own references.
    if schema.get("$id").is_none() {
        // Many providers take only references to the root's definitions, so those move up where there is room.
        let moved: Vec<_> = DEFINITIONS.into_iter().filter(|key| outer.get(key).is_none()).collect();
        let place = format!("#/properties/{}", name.replace('~', "~0").replace('/', "~1"));
        visit(&mut schema, &mut |node| {
            if let Some(Value::String(reference)) = node.get_mut("$ref")
                && let Some(pointer) = reference.strip_prefix('#').filter(|it| it.is_empty() || it.starts_with('/'))
                && !pointer.split('/').nth(1).is_some_and(|first| moved.contains(&first))
            {
                *reference = format!("{place}{pointer}");
            }
        });
        for key in moved {
            if let Some(definitions) = schema.as_object_mut().and_then(|keywords| keywords.shift_remove(key)) {
                outer[key] = definitions;
            }
        }
    }
    outer["properties"][name] = schema;
}

#[cfg(test)]
#[test]
fn nested_schemas_accept_what_they_did_alone() {
    use serde_json::json;

    let list_of = |kind| {
        json!({
            "type": "object",
            "properties": { "item": { "$ref": "#/$defs/item" }, "next": { "$ref": "#" }, "twin": { "$ref": "#/properties/item" } },
            "$defs": { "item": { "type": kind } },
        })
    };
    let mut outer = json!({ "type": "object" });
    set_property(&mut outer, "numbers", &list_of("integer"));
    set_property(&mut outer, "a/b", &list_of("string"));

    let list = |item: Value| json!({ "item": item, "next": { "twin": item } });
    assert!(jsonschema::is_valid(&outer, &json!({ "numbers": list(json!(1)), "a/b": list(json!("x")) })));
    assert!(!jsonschema::is_valid(&outer, &json!({ "numbers": { "next": { "twin": "x" } } })));
    assert!(!jsonschema::is_valid(&outer, &json!({ "a/b": { "next": { "item": 1 } } })));
    assert_eq!(outer["properties"]["numbers"]["properties"]["item"]["$ref"], "#/$defs/item");
}
