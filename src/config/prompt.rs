//! A prompt, written in the config or kept in a file.

use std::{borrow::Cow, path::PathBuf};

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
        let fault =
            |cause: &dyn std::fmt::Display| de::Error::custom(format!("cannot read {}: {cause}", path.display()));
        let bytes = std::fs::read(&path).map_err(|cause| fault(&cause))?;
        let decoded = Decoded::new(&bytes, UTF_8);
        if decoded.replaced || decoded.is_binary() {
            return Err(fault(&"it is not UTF-8 text; save it as UTF-8"));
        }
        // The same file must give the same prompt in every checkout.
        let text = decoded.text.replace("\r\n", "\n").replace('\r', "\n");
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
