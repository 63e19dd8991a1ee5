//! What a case can say that a text, a value or a call should be like.

use std::fmt;

use indexmap::IndexMap;
use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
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

/// A value, in which `{matches: REGEX}` stands for any text that does, or any other value whose JSON does.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct ValuePattern(pub Value);

impl<'de> Deserialize<'de> for ValuePattern {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(input)?;
        check_regexes(&value).map_err(D::Error::custom)?;
        Ok(Self(value))
    }
}

impl ValuePattern {
    /// The pattern for just this value, even if it has a field named `matches`.
    fn literal(value: &Value) -> Value {
        match value {
            _ if let Some(text) = regex_in(value) => {
                json!({ "matches": { "matches": format!("^{}$", regex::escape(text)) } })
            }
            Value::Array(items) => items.iter().map(Self::literal).collect(),
            Value::Object(fields) => fields.iter().map(|(name, it)| (name.clone(), Self::literal(it))).collect(),
            _ => value.clone(),
        }
    }
}

pub(super) fn regex_in(pattern: &Value) -> Option<&str> {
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

/// How much a value may have beyond its pattern.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extra {
    Nothing,
    Fields,
    /// Items of lists too, in any order.
    FieldsAndItems,
}

pub(super) fn fits(pattern: &Value, value: &Value, extra: Extra) -> bool {
    match (pattern, value) {
        (_, Value::Null) => pattern.is_null(),
        (_, Value::Array(items))
            if extra == Extra::FieldsAndItems
                && regex_in(pattern).is_some()
                && items.iter().any(|item| fits(pattern, item, extra)) =>
        {
            true
        }
        _ if let Some(wanted) = regex_in(pattern) => {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            regex(wanted).is_ok_and(|regex| regex.is_match(&text))
        }
        (Value::Array(wanted), Value::Array(items)) if extra == Extra::FieldsAndItems && !wanted.is_empty() => {
            wanted.iter().all(|wanted| items.iter().any(|item| fits(wanted, item, extra)))
        }
        (Value::Array(wanted), Value::Array(items)) => {
            wanted.len() == items.len() && wanted.iter().zip(items).all(|(wanted, item)| fits(wanted, item, extra))
        }
        (Value::Object(wanted), Value::Object(fields)) => {
            (extra != Extra::Nothing || wanted.len() == fields.len())
                && wanted.iter().all(|(name, wanted)| fields.get(name).is_some_and(|it| fits(wanted, it, extra)))
        }
        // 1 and 1.0 are one number in JSON.
        (Value::Number(wanted), Value::Number(number)) if wanted.is_f64() || number.is_f64() => {
            wanted.as_f64() == number.as_f64()
        }
        _ => pattern == value,
    }
}

/// Some of a call's arguments.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct ArgumentPatterns(pub IndexMap<String, ValuePattern>);

impl ArgumentPatterns {
    pub fn of(args: &Object) -> Self {
        Self(args.iter().map(|(name, value)| (name.clone(), ValuePattern(ValuePattern::literal(value)))).collect())
    }

    pub fn fit(&self, args: &Object) -> bool {
        self.fit_with(args, Extra::Nothing)
    }

    fn fit_with(&self, args: &Object, extra: Extra) -> bool {
        self.0.iter().all(|(name, wanted)| args.get(name).is_some_and(|value| fits(&wanted.0, value, extra)))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CallPattern {
    pub name: String,
    #[serde(default)]
    pub args: ArgumentPatterns,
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
        self.error.is_some() == call.failed && self.args.fit(&call.args) && self.fits_the_rest_of(call)
    }

    /// It errs on the side of matching. A call that fails may have had its effect, unless a file tool refused it.
    pub fn forbids(&self, call: &Call) -> bool {
        let is_made_anyway = call.failed && !call.is_of_a_file_tool() && self.result.is_none();
        let forms = [call.args.clone(), call.args_with_whole_paths()];
        (self.error.is_some() == call.failed || is_made_anyway)
            && forms.iter().any(|args| self.args.fit_with(args, Extra::FieldsAndItems))
            && self.fits_the_rest_of(call)
    }

    fn fits_the_rest_of(&self, call: &Call) -> bool {
        self.name == call.name
            && self.by.as_ref().is_none_or(|by| *by == call.by)
            && self.result.iter().chain(&self.error).all(|pattern| pattern.matches(&call.result))
    }
}

pub(super) fn start_of(text: &str) -> String {
    shortened(text, QUOTED_CHARS)
}

impl fmt::Display for CallPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, start_of(&json!(self.args).to_string()))?;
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
