//! Assistants, and the descriptions of their agents.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Config, IfExists, Limit, Time};
use crate::{
    base::{AssistantId, Object},
    domain::{self, AssistantSort, SortOrder},
};

/// A named, versioned set of defaults for one agent.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Assistant<'a> {
    assistant_id: AssistantId,
    /// Its owner's tenant, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    /// The agent's name.
    graph_id: &'a str,
    name: &'a str,
    description: Option<&'a str>,
    version: i64,
    config: Object,
    context: Object,
    metadata: &'a Object,
    created_at: Time,
    /// Not in a list of versions.
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_at: Option<Time>,
}

impl<'a> Assistant<'a> {
    pub fn version(assistant: &'a domain::Assistant) -> Self {
        Self { updated_at: None, ..assistant.into() }
    }
}

impl<'a> From<&'a domain::Assistant> for Assistant<'a> {
    fn from(assistant: &'a domain::Assistant) -> Self {
        let settings = &assistant.settings;
        let mut config = settings.config.clone();
        let context = domain::Sealed::left_out_of(&settings.context);
        if !context.is_empty() {
            config.insert("configurable".to_owned(), context.clone().into());
        }
        Self {
            assistant_id: assistant.id,
            tenant: assistant.owner.tenant_name(),
            graph_id: &settings.agent,
            name: &settings.name,
            description: settings.description.as_deref(),
            version: assistant.version,
            config,
            context,
            metadata: &settings.metadata,
            created_at: Time(assistant.created_at),
            updated_at: Some(Time(assistant.updated_at)),
        }
    }
}

/// A new assistant, which needs `graph_id`, or changes to one. `metadata` merges, and the rest replace.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AssistantWrite {
    #[schemars(example = &"demo")]
    pub graph_id: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub config: Option<Config>,
    /// Give this or `config.configurable`, not both.
    pub context: Option<Object>,
    pub metadata: Object,
    /// Only for a new one.
    pub assistant_id: Option<AssistantId>,
    /// Only for a new one.
    pub if_exists: IfExists,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AssistantSearch {
    pub graph_id: Option<String>,
    /// Part of the name, in any case.
    pub name: String,
    pub metadata: Object,
    pub limit: Limit,
    pub offset: u32,
    pub sort_by: AssistantSort,
    pub sort_order: SortOrder,
    /// Return only these fields.
    pub select: Vec<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct VersionSearch {
    pub metadata: Object,
    pub limit: Limit,
    pub offset: u32,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct VersionChoice {
    pub version: u32,
}

/// JSON Schemas of what an agent takes and keeps.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Schemas<'a> {
    pub graph_id: &'a str,
    pub input_schema: Value,
    pub output_schema: &'a Value,
    pub state_schema: &'a Value,
    pub config_schema: Option<&'a Value>,
    pub context_schema: Option<&'a Value>,
}

/// An agent's loop, with a node for each hook.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Graph<'a> {
    pub nodes: Vec<Node<'a>>,
    pub edges: Vec<Edge<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Node<'a> {
    pub id: &'a str,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Edge<'a> {
    pub source: &'a str,
    pub target: &'a str,
    pub conditional: bool,
}
