//! JSON Schemas, and the state keys that they describe.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

use crate::thread::{Content, KeyChange, Reducer};

/// A compiled JSON Schema. It follows no outside reference, and its patterns take linear time.
#[derive(Clone)]
pub(crate) struct Schema {
    source: Arc<Value>,
    validator: Arc<OnceLock<Result<Validator, String>>>,
}

impl Schema {
    const FAULTS_SHOWN: usize = 5;

    pub fn new(source: Value) -> Result<Self, String> {
        let schema = Self::deferred(source);
        schema.validator()?;
        Ok(schema)
    }

    /// For a schema of our own, which is compiled at its first use so that start-up does not pay.
    pub fn deferred(source: Value) -> Self {
        Self { source: source.into(), validator: Arc::default() }
    }

    fn validator(&self) -> Result<&Validator, String> {
        let compile = || {
            let options = jsonschema::options().offline().with_pattern_options(PatternOptions::regex());
            options.build(&self.source).map_err(|fault| format!("not a valid JSON Schema: {fault}"))
        };
        self.validator.get_or_init(compile).as_ref().map_err(String::clone)
    }

    pub fn source(&self) -> &Arc<Value> {
        &self.source
    }

    /// The top-level properties that have `secret: true`.
    pub fn secret_fields(&self) -> impl Iterator<Item = &String> {
        let properties = self.source["properties"].as_object().into_iter().flatten();
        properties.filter(|(_, schema)| schema["secret"] == true).map(|(name, _)| name)
    }

    /// Whether it says `secret` in a place or a way that [`Self::secret_fields`] would pass over.
    pub fn has_stray_secret(&self) -> bool {
        fn marks(schema: &Value) -> usize {
            // An object under that name is the schema of a property that is called `secret`.
            let is_mark = schema.get("secret").is_some_and(|mark| !mark.is_object() && *mark != false);
            let fields = schema.as_object().into_iter().flat_map(|fields| fields.values());
            usize::from(is_mark) + fields.chain(schema.as_array().into_iter().flatten()).map(marks).sum::<usize>()
        }
        marks(&self.source) > self.secret_fields().count()
    }

    /// The error names the fields at fault. It repeats no value, which may be long or secret.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let validator = self.validator()?;
        if validator.is_valid(value) {
            return Ok(());
        }
        let faults = validator.iter_errors(value).take(Self::FAULTS_SHOWN).map(|fault| {
            match fault.instance_path().as_str().strip_prefix('/') {
                Some(field) => format!("`{field}`: {}", fault.masked()),
                None => fault.masked().to_string(),
            }
        });
        Err(faults.collect::<Vec<_>>().join("; "))
    }
}

/// A state key other than `messages` and `files`.
#[derive(Clone)]
pub(crate) struct StateKey {
    /// What each value written to it must fit.
    pub schema: Option<Schema>,
    pub reducer: Reducer,
    pub private: bool,
    /// Whether a run's input may set it. A state update always may.
    pub input: bool,
    /// The tools whose results are written to it.
    pub from_tools: Vec<String>,
}

/// The keys that an agent's state has: the harness's and those that the config declares.
#[derive(Clone, Default)]
pub(crate) struct StateKeys(pub IndexMap<String, StateKey>);

impl StateKeys {
    pub fn take_results_of(&self, tool: &str) -> bool {
        self.0.values().flat_map(|key| &key.from_tools).any(|source| source == tool)
    }

    /// What a tool's successful result changes.
    pub fn changes_by(&self, tool: &str, result: &Content) -> impl Iterator<Item = Result<KeyChange, String>> {
        let fed = self.0.iter().filter(move |(_, key)| key.from_tools.iter().any(|source| source == tool));
        fed.map(move |(name, _)| {
            let text = result.text();
            let as_text = || self.change(name, (*text).into());
            match serde_json::from_str(&text) {
                Ok(Value::Null) | Err(_) => as_text(),
                Ok(value) => self.change(name, value).or_else(|fault| as_text().or(Err(fault))),
            }
        })
    }

    /// Writing a value to a key. Null clears it.
    pub fn change(&self, name: &str, value: Value) -> Result<KeyChange, String> {
        let key = self.0.get(name).ok_or_else(|| format!("the state has no key `{name}`; declare it under `state`"))?;
        if let Some(schema) = key.schema.as_ref().filter(|_| !value.is_null()) {
            schema.check(&value).map_err(|fault| format!("the value for `{name}` does not fit its schema: {fault}"))?;
        }
        Ok(KeyChange { name: name.to_owned(), value, reducer: key.reducer, private: key.private })
    }
}
