//! JSON values, and roughly how many bytes of memory they take.

use serde_json::Value;

/// A JSON object whose keys keep their order.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// What a parsed value takes beside its text, with its key if it has one.
pub(crate) const PER_VALUE: usize = 100;

pub(crate) fn object_weight(object: &Object) -> usize {
    object.iter().map(|(key, value)| 32 + key.len() + value_weight(value)).sum()
}

pub(crate) fn value_weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(value_weight).sum(),
            Value::Object(fields) => object_weight(fields),
            _ => 0,
        }
}

/// What a JSON text may take once parsed. A comma within a string counts as a value too, which errs on the safe side.
pub(crate) fn json_weight(text: &[u8]) -> usize {
    text.len() + PER_VALUE * memchr::memchr3_iter(b',', b'[', b'{', text).count()
}

/// Every string in a JSON value, at any depth.
pub(crate) fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}

/// For `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
