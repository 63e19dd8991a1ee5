//! The `body` of an HTTP tool: JSON whose texts are templates.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::Faults;
use crate::{
    base::{Object, names_a_credential},
    domain::{Template, Unfilled, Values},
};

/// It may hold a key, so it shows as `***`.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub(crate) struct BodyOptions(Value);

impl fmt::Debug for BodyOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl Serialize for BodyOptions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("***")
    }
}

/// Values are put into the parsed JSON, so none can change its structure.
pub(super) enum BodyTemplate {
    Fixed(Value),
    Text(Template),
    List(Vec<Self>),
    Object(Vec<(String, Self)>),
}

impl BodyTemplate {
    pub fn new(BodyOptions(body): &BodyOptions, parameters: &[&str], faults: &mut Faults) -> Self {
        let template = Self::parse(body, "http.body", parameters, faults);
        if matches!(&template, Self::Text(text) if !text.is_only_a_name()) {
            faults.add("http.body", "write the body as a mapping or a list, so that values are escaped in it");
        }
        template
    }

    fn parse(value: &Value, field: &str, parameters: &[&str], faults: &mut Faults) -> Self {
        let mut below =
            |key: &dyn fmt::Display, value| Self::parse(value, &format!("{field}.{key}"), parameters, faults);
        match value {
            Value::String(text) => {
                faults.check(field, Template::parse(text, parameters)).map_or(Self::Fixed(Value::Null), Self::Text)
            }
            Value::Array(items) => {
                Self::List(items.iter().enumerate().map(|(index, item)| below(&index, item)).collect())
            }
            Value::Object(fields) if let Some(name) = unquoted_name(fields, parameters) => {
                faults.add(field, format!(r#"YAML reads `{{{name}}}` as a mapping; write it in quotes: "{{{name}}}""#));
                Self::Fixed(Value::Null)
            }
            Value::Object(fields) => {
                Self::Object(fields.iter().map(|(key, item)| (key.clone(), below(key, item))).collect())
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => Self::Fixed(value.clone()),
        }
    }

    /// `None` if it uses an argument that was not given. Such a field or item is left out of what holds it.
    pub fn fill(&self, values: Values) -> Result<Option<Value>, Unfilled> {
        Ok(match self {
            Self::Fixed(value) => Some(value.clone()),
            Self::Text(template) => template.fill_as_json(values)?,
            Self::List(items) => {
                Some(items.iter().filter_map(|item| item.fill(values).transpose()).collect::<Result<_, _>>()?)
            }
            Self::Object(fields) => {
                let mut filled = Object::new();
                for (key, field) in fields {
                    filled.extend(field.fill(values)?.map(|value| (key.clone(), value)));
                }
                Some(filled.into())
            }
        })
    }

    /// The fixed texts whose keys suggest a credential, to take out of a reply that repeats the request.
    pub fn credentials(&self) -> Vec<&str> {
        let Self::Object(fields) = self else { return Vec::new() };
        let in_field = fields.iter().map(|(key, field)| match field {
            Self::Text(text) if text.is_fixed() && names_a_credential(key) => vec![text.prefix()],
            _ => field.credentials(),
        });
        in_field.flatten().collect()
    }
}

fn unquoted_name<'a>(fields: &'a Object, parameters: &[&str]) -> Option<&'a str> {
    let (name, value) = fields.iter().next().filter(|_| fields.len() == 1)?;
    (value.is_null() && Template::parse(&format!("{{{name}}}"), parameters).is_ok_and(|it| !it.is_fixed()))
        .then_some(name)
}
