//! The fields of a `SKILL.md`. People write them as `key: text`, which is often not valid YAML, so each field is read
//! by itself and one that YAML refuses is taken as it stands.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::Object;

pub(super) struct FrontMatter {
    source: String,
    /// Empty unless all of it is valid. It has what no field says alone, such as the value of an anchor.
    whole: Object,
}

impl FrontMatter {
    pub fn new(yaml: &str) -> Self {
        let indent = yaml.lines().find(|line| !line.trim().is_empty()).map_or("", indentation);
        // YAML allows no tab in an indentation.
        let lines = yaml
            .lines()
            .map(|line| line.strip_prefix(indent).unwrap_or(line))
            .map(|line| format!("{}{}\n", indentation(line).replace('\t', "  "), line.trim_start()));
        let source: String = lines.collect();
        Self { whole: serde_saphyr::from_str(&source).unwrap_or_default(), source }
    }

    /// A field as YAML reads it, if it can. A scalar stays the text that was written, so `1.10` keeps its zero.
    pub fn valid(&self, key: &str) -> Option<Value> {
        let entry = self.entry(key).unwrap_or_default();
        let as_text = only_value::<Option<String>>(&entry).map(Value::from);
        as_text.or_else(|| self.whole.get(key).cloned()).or_else(|| only_value(&entry))
    }

    /// The same, or else all that follows its colon.
    pub fn get(&self, key: &str) -> Value {
        let as_written = || Some(without_quotes(self.entry(key)?.split_once(':')?.1.trim()).into());
        self.valid(key).or_else(as_written).unwrap_or_default()
    }

    /// A field of the mapping under `key`.
    pub fn nested(&self, key: &str, inner: &str) -> Value {
        if let Some(Value::Object(mut fields)) = self.valid(key) {
            return fields.remove(inner).unwrap_or_default();
        }
        let entry = self.entry(key).unwrap_or_default();
        Self::new(entry.split_once('\n').map_or("", |(_, below)| below)).get(inner)
    }

    /// The lines from a key's last mention up to the next key or comment.
    fn entry(&self, key: &str) -> Option<String> {
        let lines: Vec<_> = self.source.split_inclusive('\n').collect();
        let start = lines.iter().rposition(|line| key_of(line).is_some_and(|found| found.eq_ignore_ascii_case(key)))?;
        let rest = lines[start + 1..].iter().take_while(|line| key_of(line).is_none() && !line.starts_with('#'));
        Some([lines[start]].into_iter().chain(rest.copied()).collect())
    }
}

fn indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

fn key_of(line: &str) -> Option<&str> {
    let key = without_quotes(line.split_once(':')?.0.trim_end());
    let is_word = !key.is_empty() && key.chars().all(|char| char.is_alphanumeric() || "-_.".contains(char));
    is_word.then_some(key)
}

fn without_quotes(text: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn only_value<T: DeserializeOwned>(entry: &str) -> Option<T> {
    let mut fields: IndexMap<String, T> = serde_saphyr::from_str(entry).ok()?;
    fields.pop().filter(|_| fields.is_empty()).map(|(_, value)| value)
}
