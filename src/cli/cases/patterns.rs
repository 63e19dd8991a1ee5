//! What a case can say that a text, a value or a call should be like.

use std::fmt;

use indexmap::IndexMap;
use regex::Regex;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, json};

use super::mocks::Call;
use crate::{
    base::{Object, shortened},
    config::Either,
};

/// How much of a text a miss quotes.
const QUOTED_CHARS: usize = 300;

/// A part of a text, or `{matches: REGEX}`.
#[derive(Clone)]
pub(super) enum TextPattern {
    Part(String),
    Regex(Regex),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Matches {
    matches: String,
}

impl<'de> Deserialize<'de> for TextPattern {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Either::deserialize(input)? {
            Either::Short(part) => Ok(Self::Part(part)),
            Either::Mapping(Matches { matches }) => regex(&matches).map(Self::Regex).map_err(D::Error::custom),
        }
    }
}

fn regex(text: &str) -> Result<Regex, String> {
    let last_line = |fault: regex::Error| fault.to_string().lines().last().unwrap_or_default().to_owned();
    Regex::new(text).map_err(|fault| format!("{text:?} is no regular expression ({})", last_line(fault)))
}

impl TextPattern {
    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Part(part) => text.contains(part),
            Self::Regex(regex) => regex.is_match(text),
        }
    }

    /// Judged by two texts that no one would expect.
    pub fn matches_anything(&self) -> bool {
        self.matches("") && self.matches("\u{1}\n\u{2}")
    }

    /// As it follows "should".
    pub fn wish(&self) -> String {
        match self {
            Self::Part(part) => format!("contain {:?}", start_of(part)),
            Self::Regex(regex) => format!("match /{regex}/"),
        }
    }
}

/// A value, in which `{matches: REGEX}` stands for any text that does.
#[derive(Clone, Default)]
pub(super) struct ValuePattern(pub Value);

impl<'de> Deserialize<'de> for ValuePattern {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(input)?;
        check_regexes(&value).map_err(D::Error::custom)?;
        Ok(Self(value))
    }
}

fn regex_in(pattern: &Value) -> Option<&str> {
    pattern.as_object().filter(|fields| fields.len() == 1)?.get("matches")?.as_str()
}

fn check_regexes(pattern: &Value) -> Result<(), String> {
    match pattern {
        _ if let Some(text) = regex_in(pattern) => regex(text).map(drop),
        Value::Array(items) => items.iter().try_for_each(check_regexes),
        Value::Object(fields) => fields.values().try_for_each(check_regexes),
        _ => Ok(()),
    }
}

/// Whether an object may have fields that its pattern does not name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OtherFields {
    Allowed,
    Refused,
}

pub(super) fn fits(pattern: &Value, value: &Value, others: OtherFields) -> bool {
    match (pattern, value) {
        (_, Value::String(text)) if let Some(wanted) = regex_in(pattern) => {
            regex(wanted).is_ok_and(|regex| regex.is_match(text))
        }
        (Value::Array(wanted), Value::Array(items)) => {
            wanted.len() == items.len() && wanted.iter().zip(items).all(|(wanted, item)| fits(wanted, item, others))
        }
        (Value::Object(wanted), Value::Object(fields)) => {
            (others == OtherFields::Allowed || wanted.len() == fields.len())
                && wanted.iter().all(|(name, wanted)| fields.get(name).is_some_and(|it| fits(wanted, it, others)))
        }
        // 1 and 1.0 are one number in JSON.
        (Value::Number(wanted), Value::Number(number)) if wanted.is_f64() || number.is_f64() => {
            wanted.as_f64() == number.as_f64()
        }
        _ => pattern == value,
    }
}

/// Whether a call has each of these arguments.
pub(super) fn has_arguments<'a>(args: &Object, mut wanted: impl Iterator<Item = (&'a String, &'a Value)>) -> bool {
    wanted.all(|(name, wanted)| args.get(name).is_some_and(|value| fits(wanted, value, OtherFields::Refused)))
}

impl ValuePattern {
    pub fn has_regex(&self) -> bool {
        fn is_within(pattern: &Value) -> bool {
            let fields = pattern.as_object().into_iter().flat_map(Object::values);
            regex_in(pattern).is_some() || pattern.as_array().into_iter().flatten().chain(fields).any(is_within)
        }
        is_within(&self.0)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CallPattern {
    pub name: String,
    /// Some of its arguments.
    #[serde(default)]
    pub args: IndexMap<String, ValuePattern>,
    pub by: Option<String>,
    result: Option<TextPattern>,
    /// The same, for a call that fails. Without it, a call that fails does not match.
    error: Option<TextPattern>,
}

/// Each is a tool's name, or a whole pattern.
#[derive(Default)]
pub(super) struct CallPatterns(pub Vec<CallPattern>);

impl<'de> Deserialize<'de> for CallPatterns {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let whole = Vec::deserialize(input)?.into_iter().map(|written| match written {
            Either::Short(name) => CallPattern { name, ..CallPattern::default() },
            Either::Mapping(pattern) => pattern,
        });
        Ok(Self(whole.collect()))
    }
}

impl CallPattern {
    pub fn matches(&self, call: &Call) -> bool {
        self.error.is_some() == call.failed && self.matches_whatever_its_status(call)
    }

    /// A call that has left the server was made, even if it then failed.
    pub fn forbids(&self, call: &Call) -> bool {
        let is_failed_sending = call.failed && call.is_outside && self.result.is_none();
        self.matches(call) || is_failed_sending && self.matches_whatever_its_status(call)
    }

    fn matches_whatever_its_status(&self, call: &Call) -> bool {
        self.name == call.name
            && has_arguments(&call.args, self.args.iter().map(|(name, wanted)| (name, &wanted.0)))
            && self.by.as_ref().is_none_or(|by| *by == call.by)
            && self.result.iter().chain(&self.error).all(|pattern| pattern.matches(&call.result))
    }
}

pub(super) fn start_of(text: &str) -> String {
    shortened(text, QUOTED_CHARS)
}

impl fmt::Display for CallPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let args: Value = self.args.iter().map(|(name, wanted)| (name.clone(), wanted.0.clone())).collect();
        write!(f, "{} {}", self.name, start_of(&args.to_string()))?;
        self.by.iter().try_for_each(|by| write!(f, " by {by:?}"))?;
        for (label, pattern) in [("giving", &self.result), ("failing with", &self.error)] {
            match pattern {
                Some(TextPattern::Part(part)) => write!(f, " {label} {part:?}")?,
                Some(TextPattern::Regex(regex)) => write!(f, " {label} /{regex}/")?,
                None => {}
            }
        }
        Ok(())
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (args, outcome) = (json!(self.args).to_string(), if self.failed { "failing with" } else { "giving" });
        write!(f, "{} {} by {:?} {outcome} {:?}", self.name, start_of(&args), self.by, start_of(&self.result))
    }
}
