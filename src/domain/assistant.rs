//! Assistants: named, versioned defaults for an agent's runs.

use serde::{Deserialize, Serialize};

use crate::base::{AssistantId, Object, Owner, Timestamp};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Assistant {
    pub id: AssistantId,
    pub owner: Owner,
    /// The one in use, which need not be the highest.
    pub version: i64,
    pub settings: AssistantSettings,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// What one version of an assistant says.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AssistantSettings {
    pub agent: String,
    pub name: String,
    pub description: Option<String>,
    /// As the client gave it, but for `configurable`, which is `context`.
    pub config: Object,
    pub context: Object,
    pub metadata: Object,
}
