//! How a secret stands in a stored context: `{"$sealed": CIPHERTEXT}`.

use serde_json::Value;

use crate::base::Object;

pub(crate) struct Sealed;

impl Sealed {
    const KEY: &str = "$sealed";

    pub fn wrap(ciphertext: String) -> Value {
        Value::from_iter([(Self::KEY, ciphertext)])
    }

    pub fn text(value: &Value) -> Option<&str> {
        value.get(Self::KEY)?.as_str()
    }

    /// A context, or anything that holds one, as clients are shown it.
    pub fn left_out_of(object: &Object) -> Object {
        let shown = object.iter().filter(|(_, value)| Self::text(value).is_none()).map(|(key, value)| {
            (key.clone(), value.as_object().map_or_else(|| value.clone(), |nested| Self::left_out_of(nested).into()))
        });
        shown.collect()
    }

    /// A client never saw the sealed fields, so its new object keeps them, unless it gives a value or null.
    pub fn carry_over(old: &Object, new: &mut Object) {
        for (key, value) in old {
            match (value.as_object(), new.get_mut(key)) {
                (_, None) if Self::text(value).is_some() => drop(new.insert(key.clone(), value.clone())),
                (_, Some(Value::Null)) if Self::text(value).is_some() => drop(new.shift_remove(key)),
                (Some(old), Some(Value::Object(new))) => Self::carry_over(old, new),
                _ => {}
            }
        }
    }
}
