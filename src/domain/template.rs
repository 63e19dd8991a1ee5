//! Text from the config in which `{name}` stands for an argument of a call or a variable of its run.

use std::borrow::Cow;

use serde_json::Value;

use super::RunInfo;
use crate::base::Object;

const VARIABLES: [&str; 5] = ["user", "agent", "assistant_id", "thread_id", "run_id"];

pub(crate) struct Template(Vec<Segment>);

enum Segment {
    Literal(String),
    Argument(String),
    Variable(String),
}

/// What a template is filled from.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub args: &'a Object,
    pub run: &'a RunInfo,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unfilled {
    #[error("the argument `{0}` is needed")]
    Argument(String),
    #[error("the run has no `{0}`")]
    Variable(String),
    #[error("`{0}` {1}")]
    Unfit(String, &'static str),
}

impl Template {
    /// Braces around anything but a name are plain text, and `{{name}}` is the text `{name}`.
    pub fn parse(mut text: &str, parameters: &[&str]) -> Result<Self, String> {
        let mut segments = Vec::new();
        let mut literal = String::new();
        while let Some((before, after)) = text.split_once('{') {
            literal.push_str(before);
            if let Some((name, rest)) = after.strip_prefix('{').and_then(|inner| name_before("}}", inner)) {
                literal.extend(["{", name, "}"]);
                text = rest;
            } else if let Some((name, rest)) = name_before("}", after) {
                segments.extend([Segment::Literal(std::mem::take(&mut literal)), Segment::named(name, parameters)?]);
                text = rest;
            } else {
                literal.push('{');
                text = after;
            }
        }
        segments.push(Segment::Literal(literal + text));
        Ok(Self(segments))
    }

    /// The text before the first braces.
    pub fn prefix(&self) -> &str {
        match self.0.first() {
            Some(Segment::Literal(text)) => text,
            _ => "",
        }
    }

    pub fn is_fixed(&self) -> bool {
        self.0.len() == 1
    }

    pub fn uses(&self, argument: &str) -> bool {
        self.0.iter().any(|segment| matches!(segment, Segment::Argument(name) if name == argument))
    }

    /// The filled text, each value having gone through `encode`, which is shown the text before it.
    pub fn fill_with(
        &self,
        values: Values,
        encode: impl for<'v> Fn(&str, &'v str) -> Result<Cow<'v, str>, &'static str>,
    ) -> Result<String, Unfilled> {
        let mut filled = String::new();
        for segment in &self.0 {
            let (name, value) = match segment {
                Segment::Literal(text) => {
                    filled.push_str(text);
                    continue;
                }
                Segment::Argument(name) => {
                    let given = values.args.get(name).filter(|value| !value.is_null());
                    (name, as_text(given.ok_or_else(|| Unfilled::Argument(name.clone()))?))
                }
                Segment::Variable(name) => {
                    (name, values.run.variable(name).ok_or_else(|| Unfilled::Variable(name.clone()))?.into())
                }
            };
            let encoded = encode(&filled, &value).map_err(|fault| Unfilled::Unfit(name.clone(), fault))?;
            filled.push_str(&encoded);
        }
        Ok(filled)
    }

    /// The filled text, or `None` if it uses an argument that was not given.
    pub fn fill(&self, values: Values) -> Result<Option<String>, Unfilled> {
        match self.fill_with(values, |_, value| Ok(value.into())) {
            Err(Unfilled::Argument(_)) => Ok(None),
            filled => filled.map(Some),
        }
    }

    /// Like [`Self::fill`], but a list argument that is the whole template gives one text for each item.
    pub fn spread(&self, values: Values) -> Result<Vec<String>, Unfilled> {
        if let [Segment::Literal(before), Segment::Argument(name), Segment::Literal(after)] = &self.0[..]
            && before.is_empty()
            && after.is_empty()
            && let Some(Value::Array(items)) = values.args.get(name)
        {
            return Ok(items.iter().map(|item| as_text(item).into_owned()).collect());
        }
        Ok(self.fill(values)?.into_iter().collect())
    }
}

impl Segment {
    fn named(name: &str, parameters: &[&str]) -> Result<Self, String> {
        match (VARIABLES.contains(&name) || name.starts_with("context."), parameters.contains(&name)) {
            (true, false) => Ok(Self::Variable(name.to_owned())),
            (false, true) => Ok(Self::Argument(name.to_owned())),
            // A guess could let a model choose whom a request is made for.
            (true, true) => {
                Err(format!("`{{{name}}}` is both a parameter and a variable of the run; rename the parameter"))
            }
            (false, false) => {
                let names = [parameters, &VARIABLES, &["context.FIELD"]].concat().join(", ");
                Err(format!("`{{{name}}}` is none of: {names}; for the text itself, write `{{{{{name}}}}}`"))
            }
        }
    }
}

fn name_before<'a>(closing: &str, text: &'a str) -> Option<(&'a str, &'a str)> {
    text.split_once(closing).filter(|(name, _)| {
        name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.chars().all(|char| char.is_ascii_alphanumeric() || "_-.".contains(char))
    })
}

/// A string as it is, and anything else as JSON.
pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}
