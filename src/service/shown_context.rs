//! A run's context as approvers see it. Clients put credentials there without declaring them, so it errs towards stars.

use serde_json::Value;

use crate::{
    agent::Schema,
    base::{Object, names_a_credential},
    domain::Sealed,
};

const STARS: &str = "***";

/// Beside those that mark a header as a credential.
const SECRET_WORDS: [&str; 7] = ["bearer", "cred", "dsn", "jwt", "pass", "pwd", "session"];

/// A text that no schema has declared is shown only if it could be a label, such as `production`.
const LONGEST_LABEL: usize = 24;

pub(super) fn shown_context(mut context: Object, schema: Option<&Schema>) -> Object {
    for (name, value) in &mut context {
        let is_declared = schema.is_some_and(|schema| schema.source()["properties"].get(name).is_some());
        hide_in_field(name, value, is_declared);
    }
    context
}

fn hide_in_field(name: &str, value: &mut Value, is_declared: bool) {
    let lower_case = name.to_lowercase();
    let sounds_secret = names_a_credential(name) || SECRET_WORDS.iter().any(|word| lower_case.contains(word));
    if sounds_secret || Sealed::text(value).is_some() {
        *value = STARS.into();
    } else {
        hide_within(value, is_declared);
    }
}

fn hide_within(value: &mut Value, is_declared: bool) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| hide_in_field(name, value, is_declared)),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_within(item, is_declared)),
        Value::String(text) if !is_declared && (text.len() > LONGEST_LABEL || text.contains(':')) => {
            *text = STARS.into()
        }
        _ => {}
    }
}
