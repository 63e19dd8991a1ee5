//! The small types that option structs are made of.

use std::{borrow::Cow, fmt, time::Duration};

use indexmap::IndexMap;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::thread::OptionFault;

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

/// A length of time, written as a number of seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Seconds(pub Duration);

impl Seconds {
    /// Far beyond any sensible wait, and far from overflowing a clock.
    const MOST: f64 = 365.0 * 24.0 * 3600.0;

    /// The setting, or `default` seconds.
    pub fn or(setting: Option<Self>, default: u64) -> Duration {
        setting.map_or(Duration::from_secs(default), |seconds| seconds.0)
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            seconds @ 0.0..=Self::MOST => Ok(Self(Duration::from_secs_f64(seconds))),
            _ => Err(de::Error::custom("expected a number of seconds, from zero up to a year")),
        }
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_secs_f64())
    }
}

impl JsonSchema for Seconds {
    fn schema_name() -> Cow<'static, str> {
        "Seconds".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({ "type": "number", "minimum": 0 })
    }
}

/// Configured headers, marked so that no log shows their values.
pub(crate) fn header_map(headers: &IndexMap<String, Secret>) -> Result<HeaderMap, OptionFault> {
    headers.iter().map(|(name, value)| header(name, value.expose())).collect()
}

pub(crate) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), OptionFault> {
    let fault = |message| OptionFault::new("", message).under(name).under("headers");
    let name = HeaderName::try_from(name).map_err(|_| fault("this is not a valid header name"))?;
    let mut value =
        HeaderValue::try_from(value).map_err(|_| fault("a header holds only printable ASCII, on one line"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// Parses an `http` or `https` URL. The error does not repeat it, since it may hold a credential.
pub(crate) fn web_url(text: &str) -> Result<url::Url, String> {
    let url = url::Url::parse(text).map_err(|fault| format!("this is not a URL: {fault}"))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("the URL must start with http:// or https://".to_owned()),
    }
}

/// The values of the headers whose names suggest a credential.
pub(crate) fn credentials(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let is_secret = |name: &str| ["auth", "key", "token", "secret", "cookie"].iter().any(|word| name.contains(word));
    let values = headers.iter().filter(move |(name, _)| is_secret(name.as_str()));
    // Of `Bearer TOKEN`, it is the token that gets repeated.
    values.filter_map(|(_, value)| value.to_str().ok()?.split_whitespace().last())
}

/// Every string in a JSON value, at any depth.
pub(crate) fn texts_in(value: &serde_json::Value) -> Vec<&str> {
    match value {
        serde_json::Value::String(text) => vec![text],
        serde_json::Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        serde_json::Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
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
