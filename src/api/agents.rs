//! What each agent of the config was compiled to.

use axum::extract::State;

use super::{Api, ApiError, ApiResult, Caller, extract::Path, reply::json};

pub(super) async fn list_agents(State(api): State<Api>, _: Caller) -> ApiResult {
    json(api.runs.registry().iter().map(|known| &known.explained).collect::<Vec<_>>())
}

pub(super) async fn get_agent(State(api): State<Api>, _: Caller, Path(name): Path<String>) -> ApiResult {
    json(&api.runs.registry().get(&name).ok_or_else(|| ApiError::not_found("agent", &name))?.explained)
}
