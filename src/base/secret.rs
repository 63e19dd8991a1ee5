//! Credentials, and keeping them out of text.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

/// Text that may be a credential. It shows as `***` when it is printed or serialized.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub(crate) struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("***")
    }
}

/// Stars these secrets out of every text in a value.
pub(crate) fn redact_in(value: &mut Value, secrets: &[String]) {
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => *text = redact(std::mem::take(text), secrets.iter().map(String::as_str)),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values_mut()),
            _ => {}
        }
    }
}

/// The text with each of these secrets starred out. Short ones are ordinary words too often.
pub(crate) fn redact<'a>(mut text: String, secrets: impl IntoIterator<Item = &'a str>) -> String {
    const SHORTEST: usize = 8;
    for secret in secrets {
        if secret.len() >= SHORTEST && text.contains(secret) {
            text = text.replace(secret, "***");
        }
    }
    text
}

/// Stars secrets out of a text that comes in pieces. Gives what is safe to show, and leaves an end that may begin one.
pub(crate) fn redact_so_far(text: &mut String, secrets: &[String]) -> String {
    let mut shown = redact(std::mem::take(text), secrets.iter().map(String::as_str));
    let longest = secrets.iter().map(String::len).max().unwrap_or(0);
    let begins_one = |at: &usize| shown.get(*at..).is_some_and(|end| secrets.iter().any(|it| it.starts_with(end)));
    let unsure_from = (shown.len().saturating_sub(longest)..shown.len()).find(begins_one);
    *text = shown.split_off(unsure_from.unwrap_or(shown.len()));
    shown
}

#[cfg(test)]
#[test]
fn a_secret_is_starred_out_wherever_its_text_is_cut() {
    let (text, secrets) = ("s\u{e9}s s\u{e9}same-open s\u{e9}same-open.", ["s\u{e9}same-open".to_owned()]);
    for size in 1..text.len() {
        let (mut shown, mut waiting) = (String::new(), String::new());
        for piece in text.chars().collect::<Vec<_>>().chunks(size) {
            waiting.extend(piece);
            shown += &redact_so_far(&mut waiting, &secrets);
        }
        assert_eq!(shown, "s\u{e9}s *** ***.", "{size}");
    }
}
