//! The tools that a middleware is about.

use globset::{Glob, GlobSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Names of tools, in which `*` is a wildcard.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
#[schemars(inline)]
pub(crate) struct ToolNames {
    written: Vec<String>,
    patterns: GlobSet,
}

impl ToolNames {
    pub fn has(&self, tool: &str) -> bool {
        self.patterns.is_match(tool)
    }

    pub fn written(&self) -> &[String] {
        &self.written
    }

    pub fn patterns(&self) -> &GlobSet {
        &self.patterns
    }
}

impl TryFrom<Vec<String>> for ToolNames {
    type Error = globset::Error;

    fn try_from(written: Vec<String>) -> Result<Self, Self::Error> {
        let globs: Result<Vec<_>, _> = written.iter().map(|name| Glob::new(name)).collect();
        Ok(Self { patterns: GlobSet::new(globs?)?, written })
    }
}

impl From<ToolNames> for Vec<String> {
    fn from(names: ToolNames) -> Self {
        names.written
    }
}
