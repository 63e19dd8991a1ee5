//! What each agent of the config was compiled to.

use std::sync::Arc;

use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{Api, ApiResult, Caller, extract::Path, reply::json};
use crate::{
    compile::{Audience, disclose},
    model::ToolSpec,
    service::ServiceError,
};

pub(super) async fn list_agents(State(api): State<Api>, caller: Caller) -> ApiResult {
    let (audience, registry) = (api.audience_of(&caller), api.service.registry());
    let agents = api
        .service
        .agents(&caller.scope)
        .into_iter()
        .map(|known| disclose(&known.explained, audience, &registry.credentials));
    json(agents.collect::<Vec<_>>())
}

pub(super) async fn get_agent(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    let (known, registry) = (api.service.agent(&caller.scope, &name)?, api.service.registry());
    json(disclose(known.explained.inspect().await, api.audience_of(&caller), &registry.credentials))
}

/// What an agent's MCP servers offer the caller just now. One that is down, or that needs a context, offers nothing.
/// Asking may start a server. With `agent_details: admins`, only admins may ask.
#[derive(Serialize, JsonSchema)]
pub(super) struct McpTools<'a> {
    tools: Vec<McpTool<'a>>,
    /// Those that the model must search for.
    hidden_tools: Vec<McpTool<'a>>,
    /// The servers that list nothing until the caller has signed in.
    needs_sign_in: &'a [String],
}

#[derive(Serialize, JsonSchema)]
struct McpTool<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

impl<'a> From<&'a Arc<ToolSpec>> for McpTool<'a> {
    fn from(spec: &'a Arc<ToolSpec>) -> Self {
        Self { name: spec.name(), description: spec.description(), parameters: spec.parameters() }
    }
}

pub(super) async fn list_mcp_tools(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    if api.audience_of(&caller) == Audience::RestrictedUser {
        return Err(ServiceError::forbidden("this server shows the details of its agents to admins only"));
    }
    let found = api.service.mcp_tools(&caller.scope, &name).await?;
    json(McpTools {
        tools: found.offered.iter().map(Into::into).collect(),
        hidden_tools: found.hidden.iter().map(Into::into).collect(),
        needs_sign_in: &found.needs_sign_in,
    })
}
