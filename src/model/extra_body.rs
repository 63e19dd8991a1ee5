//! Merges a model's `extra_body` over what an adapter wrote.

use indexmap::IndexMap;
use serde_json::{Value, value::RawValue};

use crate::base::Object;

/// Merges fields over a JSON object. Only those that they touch are parsed.
pub(super) fn with_fields(body: &[u8], fields: &Object) -> serde_json::Result<Vec<u8>> {
    let mut body: IndexMap<String, Box<RawValue>> = serde_json::from_slice(body)?;
    for (name, value) in fields {
        let mut merged = body.get(name).map_or(Ok(Value::Null), |ours| serde_json::from_str(ours.get()))?;
        merge(&mut merged, value);
        match merged {
            Value::Null => body.shift_remove(name),
            merged => body.insert(name.clone(), serde_json::value::to_raw_value(&merged)?),
        };
    }
    serde_json::to_vec(&body)
}

fn merge(base: &mut Value, over: &Value) {
    let (Some(fields), Some(changes)) = (base.as_object_mut(), over.as_object()) else { return base.clone_from(over) };
    for (name, change) in changes {
        match change {
            Value::Null => drop(fields.shift_remove(name)),
            change => merge(fields.entry(name).or_insert(Value::Null), change),
        }
    }
}
