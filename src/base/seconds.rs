//! A length of time in the config.

use std::{borrow::Cow, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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
