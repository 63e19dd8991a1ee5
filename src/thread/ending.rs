//! How a run ended.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Finished,
    /// For a person, or at a breakpoint.
    Paused,
    Failed(Failure),
    Cancelled,
}

/// Why a run failed, in words for its client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Failure {
    /// A name for the kind of fault, such as `GraphRecursionError`.
    pub error: String,
    pub message: String,
}

impl Failure {
    pub fn new(error: &str, message: impl Into<String>) -> Self {
        Self { error: error.to_owned(), message: message.into() }
    }
}
