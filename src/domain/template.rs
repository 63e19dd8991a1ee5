//! Text from the config in which `{name}` stands for an argument of a call or a variable of its run.

use std::borrow::Cow;

use serde_json::Value;

use super::RunInfo;
use crate::base::Object;

pub(crate) const VARIABLES: [&str; 6] = ["user", "tenant", "agent", "assistant_id", "thread_id", "run_id"];

#[derive(Clone)]
pub(crate) struct Template(Vec<Segment>);

#[derive(Clone)]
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
    #[error("the run has no `{0}` that is a text, number or boolean")]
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

    /// Text in which braces mean nothing.
    pub fn fixed(text: &str) -> Self {
        Self(vec![Segment::Literal(text.to_owned())])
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

    /// The variables of the run that it uses.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|segment| if let Segment::Variable(name) = segment { Some(&**name) } else { None })
    }

    /// The one name in braces, if that is the whole text.
    fn only_name(&self) -> Option<&Segment> {
        match &self.0[..] {
            [Segment::Literal(before), name, Segment::Literal(after)] if before.is_empty() && after.is_empty() => {
                Some(name)
            }
            _ => None,
        }
    }

    pub fn is_only_a_name(&self) -> bool {
        self.only_name().is_some()
    }

    /// The filled text, with `missing` in the place of each value that there is not.
    pub fn fill_or(&self, values: Values, missing: &str) -> String {
        let texts = self.0.iter().map(|segment| match segment {
            Segment::Literal(text) => Some(text.into()),
            Segment::Argument(name) => values.args.get(name).map(as_text),
            Segment::Variable(name) => values.run.variable(name).map(Cow::Owned),
        });
        texts.map(|text| text.unwrap_or(missing.into())).collect()
    }

    /// The filled text, with each name's value from `value_of`.
    pub fn fill_by(&self, value_of: impl Fn(&str) -> String) -> String {
        let text = |segment: &Segment| match segment {
            Segment::Literal(text) => text.clone(),
            Segment::Argument(name) | Segment::Variable(name) => value_of(name),
        };
        self.0.iter().map(text).collect()
    }

    /// Like [`Self::fill`], but an argument or a field of the context or the claims that is the whole template keeps its type.
    pub fn fill_as_json(&self, values: Values) -> Result<Option<Value>, Unfilled> {
        match self.only_name() {
            Some(Segment::Argument(name)) => Ok(values.args.get(name).cloned()),
            Some(Segment::Variable(name)) if let Some(field) = values.run.field(name) => Ok(Some(field.clone())),
            _ => Ok(self.fill(values)?.map(Value::String)),
        }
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

    /// For a template that has no arguments.
    pub fn fill_for(&self, run: &RunInfo) -> Result<String, Unfilled> {
        self.fill_with(Values { args: &Object::new(), run }, |_, value| Ok(value.into()))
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
        if let Some(Segment::Argument(name)) = self.only_name()
            && let Some(Value::Array(items)) = values.args.get(name)
        {
            return Ok(items.iter().map(|item| as_text(item).into_owned()).collect());
        }
        Ok(self.fill(values)?.into_iter().collect())
    }
}

impl Segment {
    fn named(name: &str, parameters: &[&str]) -> Result<Self, String> {
        match (is_variable(name), parameters.contains(&name)) {
            (true, false) => Ok(Self::Variable(name.to_owned())),
            (false, true) => Ok(Self::Argument(name.to_owned())),
            // A parameter could have such a name before there were tenants and claims.
            (true, true) if name == "tenant" || name.starts_with("claims.") => Ok(Self::Argument(name.to_owned())),
            // A guess could let a model choose whom a request is made for.
            (true, true) => {
                Err(format!("`{{{name}}}` is both a parameter and a variable of the run; rename the parameter"))
            }
            (false, false) => {
                let names = [parameters, &VARIABLES, &["context.FIELD", "claims.NAME"]].concat().join(", ");
                Err(format!("`{{{name}}}` is none of: {names}; for the text itself, write `{{{{{name}}}}}`"))
            }
        }
    }
}

pub(crate) fn is_variable(name: &str) -> bool {
    VARIABLES.contains(&name) || name.starts_with("context.") || name.starts_with("claims.")
}

/// The names that a template would fill in, whether or not it knows them. A shell's `${name}` is none.
pub(crate) fn names_in_braces(text: &str) -> impl Iterator<Item = &str> {
    let openings = text.match_indices('{').map(|(at, _)| at).filter(|at| !text[..*at].ends_with(['{', '$']));
    openings.filter_map(|at| Some(name_before("}", &text[at + 1..])?.0))
}

fn name_before<'a>(closing: &str, text: &'a str) -> Option<(&'a str, &'a str)> {
    let end = text.find(|char: char| !char.is_ascii_alphanumeric() && !"_-.".contains(char))?;
    let (name, rest) = (&text[..end], text[end..].strip_prefix(closing)?);
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_').then_some((name, rest))
}

/// A string as it is, and anything else as JSON.
pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}
