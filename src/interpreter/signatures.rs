//! A tool's parameters as a TypeScript signature, which a model reads more easily, and in fewer tokens, than a schema.

use serde_json::Value;

use crate::base::target_of;

/// A schema may come from an MCP server, and refer to itself. Past this many types, the rest are left out.
const MAX_TYPES: usize = 100;
const MAX_DEPTH: usize = 6;

/// Such as `tools.search({ query: string, limit?: number })`.
pub(crate) fn signature(tool: &str, parameters: &Value) -> String {
    let member = if is_identifier(tool) { format!(".{tool}") } else { format!("[{}]", Value::from(tool)) };
    let arguments = Writer { root: parameters, types_left: MAX_TYPES }.write(parameters, 0);
    format!("tools{member}({arguments})")
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

struct Writer<'a> {
    root: &'a Value,
    types_left: usize,
}

impl Writer<'_> {
    fn write(&mut self, schema: &Value, depth: usize) -> String {
        self.types_left = self.types_left.saturating_sub(1);
        if self.types_left == 0 || depth > MAX_DEPTH {
            return "unknown".to_owned();
        }
        let list = |keyword: &str| schema[keyword].as_array().filter(|items| !items.is_empty());
        if let Some(target) = target_of(&schema["$ref"], self.root) {
            self.write(target, depth + 1)
        } else if let Some(value) = schema.get("const") {
            value.to_string()
        } else if let Some(values) = list("enum").filter(|values| values.len() <= self.types_left) {
            self.types_left -= values.len();
            union(values.iter().map(Value::to_string))
        } else if let Some(choices) = list("anyOf").or(list("oneOf")).filter(|_| schema.get("properties").is_none()) {
            union(choices.iter().map(|choice| self.write(choice, depth + 1)))
        } else if let Some([only]) = list("allOf").map(Vec::as_slice) {
            self.write(only, depth + 1)
        } else if let Some(kinds) = list("type") {
            union(kinds.iter().map(|kind| self.of_kind(kind.as_str(), schema, depth)))
        } else {
            self.of_kind(schema["type"].as_str(), schema, depth)
        }
    }

    fn of_kind(&mut self, kind: Option<&str>, schema: &Value, depth: usize) -> String {
        match kind.or(schema.get("properties").map(|_| "object")) {
            Some(kind @ ("string" | "number" | "boolean" | "null")) => kind.to_owned(),
            Some("integer") => "number".to_owned(),
            Some("array") => match self.write(&schema["items"], depth + 1) {
                item if item.contains(" | ") => format!("({item})[]"),
                item => format!("{item}[]"),
            },
            Some("object") => self.object(schema, depth),
            _ => "unknown".to_owned(),
        }
    }

    fn object(&mut self, schema: &Value, depth: usize) -> String {
        let Some(properties) = schema["properties"].as_object().filter(|properties| !properties.is_empty()) else {
            return if depth == 0 { "{}" } else { "object" }.to_owned();
        };
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let mut fields = Vec::new();
        for (name, schema) in properties {
            if self.types_left == 0 {
                fields.push("…".to_owned());
                break;
            }
            let key = if is_identifier(name) { name.clone() } else { Value::from(name.as_str()).to_string() };
            let mark = if required.iter().any(|it| it == name) { "" } else { "?" };
            fields.push(format!("{key}{mark}: {}", self.write(schema, depth + 1)));
        }
        format!("{{ {} }}", fields.join(", "))
    }
}

fn union(types: impl Iterator<Item = String>) -> String {
    Vec::from_iter(types.collect::<indexmap::IndexSet<_>>()).join(" | ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_as_pydantic_writes_it() {
        let parameters = json!({
            "type": "object",
            "properties": {
                "order": { "$ref": "#/$defs/Order" },
                "tags": { "type": "array", "items": { "enum": ["a", "b"] } },
                "max-rows": { "anyOf": [{ "type": "integer" }, { "type": "number" }, { "type": "null" }] },
            },
            "required": ["order"],
            "$defs": { "Order": { "properties": { "id": { "type": ["string", "null"] }, "extra": { "type": "object" } } } },
        });
        assert_eq!(
            signature("db-query", &parameters),
            r#"tools["db-query"]({ order: { id?: string | null, extra?: object }, tags?: ("a" | "b")[], "max-rows"?: number | null })"#
        );
        assert_eq!(signature("ping", &json!({ "type": "object" })), "tools.ping({})");
    }

    #[test]
    fn a_schema_that_refers_to_itself_stays_short() {
        let properties: serde_json::Map<_, _> = (0..50).map(|n| (format!("p{n}"), json!({ "$ref": "#" }))).collect();
        assert!(signature("tree", &json!({ "properties": properties })).len() < 5_000);
    }
}
