//! The two registries of settings that follow a model, whichever agent uses it.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Either, Located, MiddlewareEntry, MiddlewareOptions, Named};
use crate::model::ModelOptions;

/// How to build a model.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderProfile {
    /// The model's settings. An agent's own go on top, key by key.
    pub init_kwargs: Located<ModelOptions>,
}

/// How an agent behaves on a model.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HarnessProfile {
    /// Replaces the built-in base prompt. For a subagent it replaces that subagent's own prompt.
    pub base_system_prompt: Option<String>,
    /// Follows the base, in main agents and subagents. Some Claude and Codex models have a built-in one, which
    /// `harnessd explain` shows. To remove it, set `""` in the profile of that `provider:model`.
    pub system_prompt_suffix: Option<String>,
    /// Descriptions by tool name. In that of `task`, `{available_agents}` is filled in.
    pub tool_description_overrides: Named<String>,
    /// Tools that are neither offered nor callable.
    pub excluded_tools: Vec<Located<String>>,
    /// Middleware to take out of the stack. The filesystem, subagent and approval middleware cannot be. A name that no
    /// agent on this profile has is a fault.
    pub excluded_middleware: Vec<Located<String>>,
    /// Middleware to add after the agent's own, in main agents and subagents. An agent's own entry of the same name
    /// wins.
    #[schemars(with = "Vec<Either<String, MiddlewareOptions>>")]
    pub extra_middleware: Vec<MiddlewareEntry>,
    /// Rewords or disables the `general-purpose` subagent.
    pub general_purpose_subagent: GeneralPurposeOptions,
}

/// The subagent that every agent has without declaring it.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GeneralPurposeOptions {
    /// Default: true.
    pub enabled: Option<bool>,
    /// What its parent is told of it.
    pub description: Option<String>,
    /// Its system prompt.
    pub system_prompt: Option<String>,
}
