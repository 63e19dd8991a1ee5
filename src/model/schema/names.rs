//! Other names for the parameters whose own, such as `$top`, Anthropic refuses.

use std::collections::HashMap;

use serde_json::{Value, value::RawValue};

use super::remark;
use crate::{base::Object, model::digest};

const LONGEST: usize = 64;

#[derive(Debug, Clone, Default)]
pub(in crate::model) struct PlainNames {
    /// The tool's schema under those names.
    pub parameters: Box<RawValue>,
    plain_by_own: HashMap<String, String>,
    own_by_plain: HashMap<String, String>,
}

impl PlainNames {
    /// `None` if every name will do as it is. Only those at the top are held to the rule.
    pub fn of(schema: &Value) -> Option<Self> {
        let (properties, mut names) = (schema["properties"].as_object()?, Self::default());
        for own in properties.keys().filter(|name| !is_plain(name)) {
            let mut plain: String = own.chars().map(|char| if is_plain_char(char) { char } else { '_' }).collect();
            if !is_plain(&plain) || properties.contains_key(&plain) || names.own_by_plain.contains_key(&plain) {
                plain.truncate(LONGEST - 9);
                plain = format!("{plain}_{}", digest(own, 8));
            }
            names.plain_by_own.insert(own.clone(), plain.clone());
            names.own_by_plain.insert(plain, own.clone());
        }
        if names.own_by_plain.is_empty() {
            return None;
        }
        names.parameters = serde_json::value::to_raw_value(&names.rename_in(schema, properties)).ok()?;
        Some(names)
    }

    fn rename_in(&self, schema: &Value, properties: &Object) -> Value {
        let (mut schema, mut properties) = (schema.clone(), self.to_plain(properties));
        for (plain, own) in &self.own_by_plain {
            if let Some(property) = properties.get_mut(plain).and_then(Value::as_object_mut) {
                remark(property, &format!("also known as {own}"));
            }
        }
        for name in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(plain) = name.as_str().and_then(|own| self.plain_by_own.get(own)) {
                *name = plain.clone().into();
            }
        }
        schema["properties"] = properties.into();
        schema
    }

    pub fn to_plain(&self, args: &Object) -> Object {
        renamed(args, &self.plain_by_own)
    }

    pub fn to_own(&self, args: &Object) -> Object {
        renamed(args, &self.own_by_plain)
    }
}

fn renamed(object: &Object, new_names: &HashMap<String, String>) -> Object {
    object.iter().map(|(name, value)| (new_names.get(name).unwrap_or(name).clone(), value.clone())).collect()
}

fn is_plain(name: &str) -> bool {
    (1..=LONGEST).contains(&name.len()) && name.chars().all(is_plain_char)
}

fn is_plain_char(char: char) -> bool {
    char.is_ascii_alphanumeric() || matches!(char, '_' | '.' | '-')
}
