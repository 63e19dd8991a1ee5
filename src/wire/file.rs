//! A thread's files.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

/// A file or a directory, without its content.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FileEntry {
    pub path: String,
    /// In bytes. It is 0 for a directory, and null if a store or a custom backend would have to read too much to tell.
    pub size: Option<u64>,
    /// Null if the backend does not know.
    pub modified_at: Option<Time>,
    pub is_dir: bool,
}
