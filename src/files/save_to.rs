//! The path that a tool's result is saved to.

use super::FilePath;
use crate::{
    base::Object,
    domain::{RunInfo, Template, Values},
};

/// A tool's `save_to`.
#[derive(Clone)]
pub(crate) struct SaveTo(Template);

impl SaveTo {
    pub fn parse(text: &str, parameters: &[&str]) -> Result<Self, String> {
        let template = Template::parse(text, parameters)?;
        FilePath::parse(template.prefix()).map_err(|fault| fault.to_string())?;
        if text.is_empty() || text.ends_with('/') {
            return Err("name a file, such as `/out/{name}.png`".to_owned());
        }
        Ok(Self(template))
    }

    pub fn path(&self, args: &Object, run: &RunInfo) -> Result<FilePath, String> {
        let filled = self.0.fill_with(Values { args, run }, |_, value| Ok(value.into()));
        FilePath::parse(&filled.map_err(|fault| fault.to_string())?).map_err(|fault| fault.to_string())
    }
}
