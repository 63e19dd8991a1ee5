//! The file tools and `execute`, and the eviction of large texts to files.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    agent::Middleware,
    files::{FilePath, Files, Mode, Operation, Permissions},
    thread::ToolCall,
};

/// When a text is moved to a file, and the model gets a preview in its place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct FilesystemOptions {
    /// The most tokens that a tool result may have, at four characters each. Null turns this off.
    /// Default: 20,000.
    pub tool_token_limit_before_evict: Option<usize>,
    /// The same for a user's message. Default: 50,000.
    pub human_message_token_limit_before_evict: Option<usize>,
}

impl Default for FilesystemOptions {
    fn default() -> Self {
        Self { tool_token_limit_before_evict: Some(20_000), human_message_token_limit_before_evict: Some(50_000) }
    }
}

pub(crate) struct Filesystem;

impl Filesystem {
    pub fn new(_files: Arc<Files>, _permissions: Arc<Permissions>, _options: &FilesystemOptions) -> Self {
        Self
    }

    /// Whether a call is to a file tool and falls under an `interrupt` rule.
    pub fn needs_approval(_permissions: &Permissions, _call: &ToolCall) -> bool {
        false
    }
}

impl Middleware for Filesystem {}
