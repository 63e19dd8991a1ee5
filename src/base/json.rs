//! JSON values, and roughly how many bytes of memory they take.

use std::cmp::Ordering;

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

/// What a schema's `$ref` points to, if that is within the same document.
pub(crate) fn target_of<'a>(reference: &Value, root: &'a Value) -> Option<&'a Value> {
    let pointer = percent_encoding::percent_decode_str(reference.as_str()?.strip_prefix('#')?).decode_utf8_lossy();
    root.pointer(&pointer)
}

/// For `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Only numbers and strings have an order. Other values are equal or not.
pub(crate) fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => match left.as_i128().zip(right.as_i128()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => left.as_f64().partial_cmp(&right.as_f64()),
        },
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        _ => (left == right).then_some(Ordering::Equal),
    }
}

/// Whether an object has every key of a filter with the same value, where a nested object need
/// only contain the filter's. It is what `metadata` and `values` mean in a search.
pub(crate) fn contains(object: &Object, filter: &Object) -> bool {
    filter.iter().all(|(key, wanted)| match (object.get(key), wanted) {
        (Some(Value::Object(nested)), Value::Object(wanted)) => contains(nested, wanted),
        (found, _) => found.is_some_and(|found| compare(found, wanted) == Some(Ordering::Equal)),
    })
}
