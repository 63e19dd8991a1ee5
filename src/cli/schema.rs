//! `harnessd schema`

use std::io::{Write, stdout};

use schemars::generate::SchemaSettings;

use crate::config::Config;

/// Prints the config's JSON Schema, in the draft that YAML editors know best.
pub(super) fn schema() -> anyhow::Result<()> {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Config>();
    schema.insert("title".to_owned(), "harnessd config".into());
    schema.insert("patternProperties".to_owned(), serde_json::json!({ "^x-": {} }));
    Ok(writeln!(stdout(), "{:#}", schema.as_value())?)
}
