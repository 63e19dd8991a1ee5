//! Loosely typed arguments, such as `"5"` for a number, read as their tool's schema means them.
//!
//! This is no validator. It looks only at the types that a schema allows in each place, and takes a keyword that it
//! does not know to allow anything. So it leaves alone whatever could fit, and also serves a schema that does not compile.

use std::{cell::Cell, collections::HashSet};

use serde_json::{Number, Value};

use crate::{
    base::{Object, object_weight, target_of},
    fairness::offload_if_large,
    thread::ToolCall,
};

/// How many subschemas may be open at once. A `$ref` can lead back to itself.
const MAX_DEPTH: usize = 96;
/// Look-ups in the schema, beside one for each byte of the arguments. Nested unions would otherwise multiply them.
const BASE_BUDGET: usize = 200_000;
/// From here on, a float may not be the integer that was written.
const INEXACT_FLOAT: f64 = (1_u64 << 53) as f64;

/// Gives a call's arguments the types that `parameters` asks for, wherever there is just one way to.
pub(crate) async fn coerce_call(call: &mut ToolCall, parameters: &Value) {
    offload_if_large(object_weight(&call.args), || coerce_arguments(&mut call.args, parameters)).await;
}

/// The same on the spot.
pub(crate) fn coerce_arguments(args: &mut Object, parameters: &Value) {
    let coercion = Coercion { root: parameters, budget: Cell::new(BASE_BUDGET + object_weight(args)) };
    if let Some(coerced) = coercion.of_fields(&[], args)
        && coercion.budget.get() > 0
    {
        *args = coerced;
    }
}

/// One step from the arguments toward a value in them.
#[derive(Clone, Copy)]
enum Step<'a> {
    Field { name: &'a str, of: &'a Object },
    Item(usize),
}

struct Coercion<'a> {
    root: &'a Value,
    /// Once it is used up, the answers of [`Self::allows`] mean nothing.
    budget: Cell<usize>,
}

impl Coercion<'_> {
    /// What the value at `path` should be, or `None` to leave it.
    fn of_value(&self, path: &[Step], value: &Value) -> Option<Value> {
        if !self.allows(path, Some(value)) {
            let reading = self.allowed_reading(path, value)?;
            return Some(self.of_contents(path, &reading).unwrap_or(reading));
        }
        self.of_contents(path, value)
    }

    fn of_contents(&self, path: &[Step], value: &Value) -> Option<Value> {
        match value {
            Value::Object(fields) => self.of_fields(path, fields).map(Value::Object),
            Value::Array(items) => self.of_items(path, items).map(Value::Array),
            // JSON Schema counts `1.0` as an integer, but a URL, a command line or a typed server does not.
            Value::Number(number) if number.is_f64() && self.takes_only_integers(path) => as_integer(number),
            _ => None,
        }
    }

    fn of_fields(&self, path: &[Step], fields: &Object) -> Option<Object> {
        let mut coerced = None;
        let mut left_out = HashSet::new();
        for (name, value) in fields {
            let path = [path, &[Step::Field { name, of: fields }]].concat();
            if let Some(better) = self.of_value(&path, value) {
                coerced.get_or_insert_with(|| fields.clone()).insert(name.clone(), better);
            } else if means_nothing(value) && !self.allows(&path, Some(value)) && self.allows(&path, None) {
                left_out.insert(name);
            }
        }
        if !left_out.is_empty() {
            coerced.get_or_insert_with(|| fields.clone()).retain(|name, _| !left_out.contains(name));
        }
        coerced
    }

    fn of_items(&self, path: &[Step], items: &[Value]) -> Option<Vec<Value>> {
        let mut coerced = None;
        for (index, item) in items.iter().enumerate() {
            if let Some(better) = self.of_value(&[path, &[Step::Item(index)]].concat(), item) {
                coerced.get_or_insert_with(|| items.to_vec())[index] = better;
            }
        }
        coerced
    }

    /// What a value that is not allowed stands for: itself in another type, or else a list of it alone.
    fn allowed_reading(&self, path: &[Step], value: &Value) -> Option<Value> {
        if let Some(reading) = in_other_type(value).filter(|reading| self.allows(path, Some(reading))) {
            return Some(reading);
        }
        let first_item = [path, &[Step::Item(0)]].concat();
        (is_single_item(value) && self.allows(&first_item, Some(value))).then(|| Value::Array(vec![value.clone()]))
    }

    fn takes_only_integers(&self, path: &[Step]) -> bool {
        !self.allows(path, Some(&Value::from(0.5)))
    }

    /// Whether `value` could stand at `path`. With `None`, whether the field there may be left out.
    fn allows(&self, path: &[Step], value: Option<&Value>) -> bool {
        self.schema_allows(self.root, path, value, 0)
    }

    fn schema_allows(&self, schema: &Value, path: &[Step], value: Option<&Value>, depth: usize) -> bool {
        let cost = if depth > MAX_DEPTH { usize::MAX } else { cost_of(schema) };
        self.budget.set(self.budget.get().saturating_sub(cost));
        if self.budget.get() == 0 || !schema.is_object() {
            return *schema != false;
        }
        let also_allows = |other: &Value| self.schema_allows(other, path, value, depth + 1);
        let some_allows = |keyword| list(schema, keyword).is_empty() || list(schema, keyword).iter().any(also_allows);
        let referred = target_of(&schema["$ref"], self.root);

        self.own_keywords_allow(schema, path, value, depth)
            && referred.is_none_or(also_allows)
            && list(schema, "allOf").iter().all(also_allows)
            && some_allows("anyOf")
            && some_allows("oneOf")
    }

    fn own_keywords_allow(&self, schema: &Value, path: &[Step], value: Option<&Value>, depth: usize) -> bool {
        match path {
            [] => value.is_none_or(|value| fits_type(schema, value) && fits_choices(schema, value)),
            [Step::Field { name, .. }] if value.is_none() => !list(schema, "required").iter().any(|it| it == name),
            [Step::Field { name, of }, rest @ ..] => {
                fits_type(schema, &Value::Object(Object::new()))
                    && could_describe(schema, of, name)
                    && self.schema_allows(field_schema(schema, name), rest, value, depth + 1)
            }
            [Step::Item(index), rest @ ..] => {
                fits_type(schema, &Value::Array(Vec::new()))
                    && self.schema_allows(item_schema(schema, *index), rest, value, depth + 1)
            }
        }
    }
}

/// One for the schema, and one for each entry that is gone through in it.
fn cost_of(schema: &Value) -> usize {
    let lists = ["required", "enum", "type", "allOf", "anyOf", "oneOf"].map(|keyword| list(schema, keyword).len());
    1 + lists.iter().sum::<usize>() + schema["properties"].as_object().map_or(0, Object::len)
}

fn list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

fn fits_type(schema: &Value, value: &Value) -> bool {
    let fits = |name: &Value| match name.as_str() {
        Some("null") => value.is_null(),
        Some("boolean") => value.is_boolean(),
        Some("integer") => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        Some("number") => value.is_number(),
        Some("string") => value.is_string(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => true,
    };
    schema["type"].as_array().map_or_else(|| fits(&schema["type"]), |names| names.iter().any(fits))
}

fn fits_choices(schema: &Value, value: &Value) -> bool {
    let could_equal = |choice: &Value| match (choice, value) {
        (Value::Number(choice), Value::Number(number)) => choice.as_f64() == number.as_f64(),
        (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => true,
        _ => choice == value,
    };
    schema.get("const").is_none_or(could_equal)
        && schema["enum"].as_array().is_none_or(|choices| choices.iter().any(could_equal))
}

/// Tells the members of a union apart: by the fields that each requires, and by a tag beside the field in question.
fn could_describe(schema: &Value, object: &Object, except: &str) -> bool {
    let has_other_tag = |(name, property): (&String, &Value)| {
        let tag = match list(property, "enum") {
            [only] => only.as_str(),
            _ => property["const"].as_str(),
        };
        name != except && tag.zip(object.get(name).and_then(Value::as_str)).is_some_and(|(tag, given)| tag != given)
    };
    list(schema, "required").iter().filter_map(Value::as_str).all(|name| object.contains_key(name))
        && !schema["properties"].as_object().into_iter().flatten().any(has_other_tag)
}

/// Null where the schema does not say, which allows anything.
fn field_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    match schema["properties"].get(name) {
        Some(declared) => declared,
        None if schema.get("patternProperties").is_some() => &Value::Null,
        None => &schema["additionalProperties"],
    }
}

fn item_schema(schema: &Value, index: usize) -> &Value {
    // Before draft 2020, a tuple was a list in `items`.
    let in_tuple = schema["prefixItems"].get(index).or(schema["items"].get(index));
    in_tuple.unwrap_or(&schema["items"])
}

fn in_other_type(value: &Value) -> Option<Value> {
    match value {
        Value::String(text) => parse(text.trim()),
        // The digits of a float are lost by now, and the version `3.10` must not become "3.1".
        Value::Number(number) if number.is_f64() => None,
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// JSON, or one of Python's three words.
fn parse(text: &str) -> Option<Value> {
    let words = [("true", Value::Bool(true)), ("false", Value::Bool(false)), ("none", Value::Null)];
    if let Some((_, value)) = words.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        return Some(value);
    }
    if may_have_thousands_point(text) {
        return None;
    }
    let has_lost_digits = |value: &Value| value.is_f64() && value.as_f64().is_some_and(|it| it.abs() >= INEXACT_FLOAT);
    serde_json::from_str(text).ok().filter(|value| !has_lost_digits(value))
}

/// In much of the world, `1.000` is a thousand.
fn may_have_thousands_point(text: &str) -> bool {
    let Some((thousands, rest)) = text.trim_start_matches('-').split_once('.') else { return false };
    matches!(thousands.parse::<u16>(), Ok(1..1000)) && rest.len() == 3
}

fn as_integer(number: &Number) -> Option<Value> {
    let whole = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < INEXACT_FLOAT)?;
    Some((whole as i64).into())
}

/// How a model, or a form, says that it has no value to give.
fn means_nothing(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| matches!(text.trim(), "" | "null" | "None"))
}

/// Whether it can only be one item of a list. `a, b` may be two.
fn is_single_item(value: &Value) -> bool {
    let may_separate = |char: char| char.is_whitespace() || ",;|[".contains(char);
    !means_nothing(value) && !value.is_array() && !value.as_str().is_some_and(|text| text.contains(may_separate))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What becomes of the optional argument `x`. `None` if it is left out.
    fn coerced(schema: &Value, given: &Value) -> Option<Value> {
        let node = json!({ "type": "object", "properties": { "n": { "type": "integer" }, "next": { "$ref": "#/$defs/node" } } });
        let parameters = json!({ "type": "object", "properties": { "x": schema }, "$defs": { "node": node } });
        let mut args = Object::from_iter([("x".to_owned(), given.clone())]);
        coerce_arguments(&mut args, &parameters);
        args.remove("x")
    }

    fn of(kind: &str) -> Value {
        json!({ "type": kind })
    }

    fn list_of(kind: &str) -> Value {
        json!({ "type": "array", "items": of(kind) })
    }

    #[test]
    fn a_value_with_one_reading_gets_it() {
        let tagged = |tag, kind| json!({ "properties": { "tag": { "const": tag }, "v": of(kind) } });
        let cases = [
            (of("integer"), json!(" -5 "), json!(-5)),
            (of("integer"), json!("2.0"), json!(2)),
            (of("integer"), json!(1.0), json!(1)),
            (of("number"), json!("2.5"), json!(2.5)),
            (of("boolean"), json!("False"), json!(false)),
            (of("string"), json!(90210), json!("90210")),
            (of("string"), json!(true), json!("true")),
            (json!({ "enum": [1, 2] }), json!("2"), json!(2)),
            (json!({ "$ref": "#/%24defs/node" }), json!({ "n": "1" }), json!({ "n": 1 })),
            (json!({ "anyOf": [of("integer"), of("null")] }), json!("null"), Value::Null),
            (list_of("integer"), json!("[1, \"2\"]"), json!([1, 2])),
            (list_of("string"), json!("urgent"), json!(["urgent"])),
            (json!({ "prefixItems": [of("string")], "items": of("integer") }), json!([1, "2"]), json!(["1", 2])),
            (json!({ "additionalProperties": of("number") }), json!({ "a": "1" }), json!({ "a": 1 })),
            (
                json!({ "allOf": [{ "$ref": "#/$defs/node" }] }),
                json!(r#"{"n": "1", "next": {"n": 2.0, "next": null}}"#),
                json!({ "n": 1, "next": { "n": 2 } }),
            ),
            (
                json!({ "oneOf": [tagged("a", "string"), tagged("b", "integer")] }),
                json!({ "tag": "b", "v": "7" }),
                json!({ "tag": "b", "v": 7 }),
            ),
        ];
        for (schema, given, expected) in cases {
            assert_eq!(coerced(&schema, &given), Some(expected), "{given} for {schema}");
        }
    }

    #[test]
    fn a_value_that_fits_or_is_in_doubt_stays() {
        let cases = [
            (json!({ "type": ["string", "integer"] }), json!("5")),
            (json!({ "type": ["integer", "null"] }), Value::Null),
            (json!({}), json!("[1]")),
            (of("string"), json!("null")),
            (of("string"), json!("")),
            (of("number"), json!(1.0)),
            (of("integer"), json!("1.5")),
            (of("integer"), json!("1,000")),
            (of("number"), json!("1.000")),
            (of("integer"), json!("123456789012345678901234567890")),
            (of("boolean"), json!("maybe")),
            (of("string"), json!(3.10)),
            (of("string"), json!(["/"])),
            (of("boolean"), json!(1)),
            (list_of("string"), json!("a,b")),
            (list_of("string"), json!("['a']")),
            (json!({ "anyOf": [{ "$ref": "#/properties/x" }, { "$ref": "#/properties/x" }] }), json!("5")),
        ];
        for (schema, given) in cases {
            assert_eq!(coerced(&schema, &given).as_ref(), Some(&given), "{schema}");
        }
    }

    #[test]
    fn an_empty_value_is_left_out_unless_it_is_required() {
        assert_eq!(coerced(&of("string"), &Value::Null), None);
        assert_eq!(coerced(&of("integer"), &json!("")), None);
        let requiring = json!({ "properties": { "n": of("integer") }, "required": ["n"] });
        assert_eq!(coerced(&requiring, &json!({ "n": null })), Some(json!({ "n": null })));
    }
}
