//! Reads the text that a model wrote as a call's arguments.

use serde_json::{Deserializer, Value};

use crate::{
    base::{CallId, Object},
    thread::ToolCall,
};

/// The call is malformed unless its text holds just one set of arguments.
pub(super) fn parse_call(id: CallId, name: &str, text: &str) -> ToolCall {
    let call = ToolCall::parse(id, name, text);
    match call.malformed.as_ref().and_then(|_| unwrapped(text)) {
        Some(args) => ToolCall::new(call.id, name, args),
        None => call,
    }
}

/// Models put the object in a code fence, or in a JSON string. Servers send it twice, or after an empty one.
fn unwrapped(text: &str) -> Option<Object> {
    let fenced = || text.trim().strip_prefix("```")?.strip_suffix("```");
    let text = fenced().map_or(text, |code| code.trim_start_matches("json"));
    let mut args = Object::new();
    for value in Deserializer::from_str(text).into_iter::<Value>() {
        let object = match value.ok()? {
            Value::Object(object) => object,
            Value::String(inner) => serde_json::from_str(&inner).ok()?,
            Value::Null => Object::new(),
            _ => return None,
        };
        if args.is_empty() {
            args = object;
        } else if !object.is_empty() && object != args {
            return None;
        }
    }
    Some(args)
}

#[cfg(test)]
#[test]
fn only_one_set_of_arguments_is_unwrapped() {
    let read = |text| Some(parse_call("c".into(), "f", text)).filter(|call| call.malformed.is_none()).map(|it| it.args);
    for text in ["```json\n{\"a\": 1}\n```", r#""{\"a\": 1}""#, r#"{}{"a": 1}"#, r#"{"a": 1}{"a": 1}"#] {
        assert_eq!(read(text).map(Value::from), Some(serde_json::json!({ "a": 1 })), "{text}");
    }
    for text in [r#"{"a": 1}{"a": 2}"#, r#"{"a": 1} and more"#, r#"{"a": 1"#, "[1]", r#""a""#] {
        assert_eq!(read(text), None, "{text}");
    }
}
