//! Writing YAML that is read back as it was given, whatever texts it has.

use serde::{Serialize, Serializer, ser::Error};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::yaml::NO_BREAK_SPACE;

pub(crate) fn to_yaml(file: &Value) -> anyhow::Result<String> {
    // Reading trims the ends of a block's lines.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(&Escaped(file), options)?)
}

struct Escaped<'a>(&'a Value);

impl Serialize for Escaped<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) => match text.replace("${", "$${") {
                // Reading takes one outside quotes for a mistake.
                text if text.contains(NO_BREAK_SPACE) => DoubleQuoted(text).serialize(out),
                text => text.serialize(out),
            },
            Value::Array(items) => out.collect_seq(items.iter().map(Escaped)),
            Value::Object(fields) => match fields.keys().find(|name| is_misread_as_a_key(name)) {
                Some(name) => Err(S::Error::custom(format!("a field is named {name:?}, which would not be read back"))),
                None => out.collect_map(fields.iter().map(|(name, value)| (name, Escaped(value)))),
            },
            other => other.serialize(out),
        }
    }
}

/// `<<` is a merge even in quotes, and the library cannot be told to quote a key.
fn is_misread_as_a_key(name: &str) -> bool {
    name == "<<" || name.contains(NO_BREAK_SPACE)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use serde_json::json;

    use super::*;
    use crate::config::{Faults, read_each};

    const PIECES: [&str; 30] = [
        "a", " ", "\n", "\r", "\t", "${", "$", "}", ": ", ":", "#", "- ", "'", "\"", "\\", "1", "e3", ".", "null",
        "true", "~", "\u{a0}", "\u{feff}", "\u{85}", "\0", "\u{e9}", "<<", "*", "!", "[",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_is_read_back_as_it_was_written(pieces in vec(select(&PIECES[..]), 0..5)) {
            let text = pieces.concat();
            let as_value = json!({ "cases": [{ "value": text, "list": [text] }] });
            prop_assert_eq!(read_back(&to_yaml(&as_value).unwrap()), Ok(vec![as_value]));
            let as_key = json!({ "cases": [{ "args": { &text: [1] } }] });
            match to_yaml(&as_key) {
                Ok(yaml) => prop_assert_eq!(read_back(&yaml), Ok(vec![as_key])),
                Err(_) => prop_assert!(is_misread_as_a_key(&text)),
            }
        }
    }

    fn read_back(yaml: &str) -> Result<Vec<Value>, String> {
        let (file, mut faults) = (tempfile::NamedTempFile::new().unwrap(), Faults::default());
        std::fs::write(&file, yaml).unwrap();
        let values = read_each(file.path(), &mut faults);
        faults.or(values).map_err(|faults| format!("{faults}\n{yaml}"))
    }
}
