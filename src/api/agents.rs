//! What each agent of the config was compiled to.

use axum::extract::State;

use super::{Api, ApiError, ApiResult, Caller, extract::Path, reply::json};

pub(super) async fn list_agents(State(api): State<Api>, caller: Caller) -> ApiResult {
    json(api.runs.agents(&caller.scope).map(|known| &known.explained).collect::<Vec<_>>())
}

pub(super) async fn get_agent(State(api): State<Api>, caller: Caller, Path(name): Path<String>) -> ApiResult {
    let known = api.runs.agent(&caller.scope, &name).ok_or_else(|| ApiError::not_found("agent", &name))?;
    json(known.explained.inspect().await)
}
