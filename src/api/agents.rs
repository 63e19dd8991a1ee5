//! What each agent of the config was compiled to.

use axum::extract::State;

use super::{Api, ApiResult, Caller, extract::Path, reply::json};
use crate::compile::disclose;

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
