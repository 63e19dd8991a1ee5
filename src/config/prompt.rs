//! The texts that a config may keep in files: prompts, and workflows.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
    sync::Arc,
};

use encoding_rs::UTF_8;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, de};

use super::{Either, Located, Position};
use crate::base::Decoded;

#[derive(Debug, Clone)]
pub(crate) struct Prompt {
    pub text: String,
    /// Where the text is: in the config, or in its file.
    pub position: Option<Position>,
}

/// A text that is read when the config is. No variable is expanded in it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PromptFile {
    /// Its path, from the folder of the config file.
    file: PathBuf,
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), position: None }
    }
}

impl<'de> Deserialize<'de> for Prompt {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Located { value, node } = Located::<Either<String, PromptFile>>::deserialize(input)?;
        let path = match value {
            Either::Short(text) => return Ok(Self { text, position: Some(node.position().clone()) }),
            Either::Mapping(PromptFile { file }) => node.position().folder().join(file),
        };
        let text = read_text(&path).map_err(de::Error::custom)?;
        Ok(Self { text, position: Some(Position::of_file(&path)) })
    }
}

impl JsonSchema for Prompt {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Prompt".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<Either<String, PromptFile>>()
    }
}

/// A workflow's code. It is never written in the config, where `${…}` would be taken for a variable.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(with = "PromptFile")]
pub(crate) struct ProgramFile {
    pub source: Arc<str>,
    pub path: PathBuf,
}

impl<'de> Deserialize<'de> for ProgramFile {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Located { value, node } = Located::<Either<String, PromptFile>>::deserialize(input)?;
        let Either::Mapping(PromptFile { file }) = value else {
            return Err(de::Error::custom("a workflow is kept in a file; write `{file: PATH}`"));
        };
        let path = node.position().folder().join(file);
        Ok(Self { source: read_text(&path).map_err(de::Error::custom)?.into(), path })
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    let fault = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", path.display());
    let bytes = std::fs::read(path).map_err(|cause| fault(&cause))?;
    let decoded = Decoded::new(&bytes, UTF_8);
    if decoded.replaced || decoded.is_binary() {
        return Err(fault(&"it is not UTF-8 text; save it as UTF-8"));
    }
    // The same file must give the same text in every checkout.
    Ok(decoded.text.replace("\r\n", "\n").replace('\r', "\n"))
}
